// Any client spends more on a record than the broker does. So the produce requests are encoded ahead, by kafkajs's
// encoder, and written to a bare socket, as from an idempotent producer with acks=all.

import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { createRequire } from 'node:module';
import { connect } from 'node:net';
import { PARTITIONS, topicOf, toRecord } from './records.mjs';

/** @import { Message, Sink } from '../../harness/plugins.mjs' */

const REQUEST_BYTES = 256_000;
/** The most that idempotence allows. */
const MAX_IN_FLIGHT = 5;

/** @type {(path: string) => any} */
const internal = (path) => createRequire(import.meta.url)(`kafkajs/src/${path}`);

/**
 * @param {Sink} sink
 * @param {Iterable<Message>} messages
 * @returns The function that sends them all, and resolves when the last is confirmed.
 */
export async function prepareFeed(sink, messages) {
  const requests = await encodeRequests(topicOf(sink), messages);
  const { hostname, port } = new URL(sink.url);
  const socket = connect({ host: hostname, port: Number(port), noDelay: true });
  await once(socket, 'connect');

  return async () => {
    const response = internal('protocol/requests/produce/v3/response');
    let [pending, answered] = [Buffer.alloc(0), 0];
    for (const request of requests.slice(0, MAX_IN_FLIGHT)) socket.write(request);
    for await (const chunk of socket) {
      pending = Buffer.concat([pending, chunk]);
      // A reply is its length, its request's number and its body.
      while (pending.length >= 4 && pending.length >= 4 + pending.readInt32BE()) {
        const end = 4 + pending.readInt32BE();
        await response.parse(await response.decode(pending.subarray(8, end)));
        pending = pending.subarray(end);
        const next = requests[MAX_IN_FLIGHT + answered++];
        if (next) socket.write(next);
      }
      if (answered === requests.length) return;
    }
    throw new Error('Kafka closed the connection');
  };
}

/**
 * @param {string} topic
 * @param {Iterable<Message>} messages
 */
async function encodeRequests(topic, messages) {
  const [frame, produce] = ['protocol/request', 'protocol/requests/produce/v3/request'].map(internal);
  const murmur2 = internal('producer/partitioners/default/murmur2');
  // A partition takes any producer id that it has not seen, if the sequence starts at 0.
  const producerId = randomInt(2 ** 30, 2 ** 31);
  const partitions = Array.from({ length: PARTITIONS }, (_, partition) => ({
    partition,
    firstSequence: 0,
    messages: /** @type {ReturnType<typeof toRecord>[]} */ ([]),
  }));
  /** @type {Buffer[]} */
  const requests = [];
  let bytes = 0;

  async function flush() {
    const topicData = [{ topic, partitions: partitions.filter(({ messages }) => messages.length > 0) }];
    const request = produce({ acks: -1, timeout: 30_000, producerId, topicData });
    requests.push((await frame({ correlationId: requests.length, clientId: 'ceiling', request })).buffer);
    for (const each of partitions) each.firstSequence += each.messages.splice(0).length;
    bytes = 0;
  }

  for (const message of messages) {
    partitions[(murmur2(message.aggregateId) & 0x7fffffff) % PARTITIONS].messages.push(toRecord(message));
    bytes += message.payloadJson.length;
    if (bytes >= REQUEST_BYTES) await flush();
  }
  if (bytes > 0) await flush();
  return requests;
}
