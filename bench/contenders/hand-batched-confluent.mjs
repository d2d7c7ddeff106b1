// The hand-batched relay on Confluent's Kafka client, through its callback API, which makes no promise for each record.
//
// The client is no dependency of the benchmark, since it installs by fetching a binary from outside the registry.

import { createRequire } from 'node:module';
import { promisify } from 'node:util';
import { brokerOf, topicOf } from '../brokers/kafka/records.mjs';
import { handBatched } from './hand-batched.mjs';

/** @import { Context, Message } from '../harness/plugins.mjs' */

const CLIENT = '@confluentinc/kafka-javascript';

export default handBatched(connect);

/** @param {Context} context */
async function connect({ sink, goal }) {
  if (sink.type !== 'kafka') throw new Error('This contender needs --broker kafka');
  const producer = new (loadClient().Producer)({
    'bootstrap.servers': brokerOf(sink),
    'enable.idempotence': true,
    acks: -1,
    partitioner: 'murmur2_random',
    'socket.nagle.disable': true,
    'linger.ms': goal === 'latency' ? 0 : 5,
    dr_cb: true,
  });
  await promisify(producer.connect).call(producer, {});
  producer.setPollInBackground(true);

  /** @type {(error: unknown) => void} */
  let onReport = () => {};
  producer.on('delivery-report', (/** @type {unknown} */ error) => onReport(error));
  const topic = topicOf(sink);

  return {
    /** @param {Message[]} messages */
    publishBatch: (messages) =>
      new Promise((resolve, reject) => {
        let unconfirmed = messages.length;
        onReport = (error) => (error ? reject(error) : --unconfirmed === 0 && resolve(undefined));
        for (const { id, aggregateType, aggregateId, type, payloadJson } of messages) {
          const headers = [{ id }, { type }, { aggregate_type: aggregateType }];
          producer.produce(topic, null, Buffer.from(payloadJson), aggregateId, undefined, undefined, headers);
        }
      }),
    close: () => promisify(producer.disconnect).call(producer),
  };
}

function loadClient() {
  try {
    return createRequire(import.meta.url)(CLIENT);
  } catch (cause) {
    throw new Error(`Run first: npm install --prefix bench --no-save ${CLIENT}`, { cause });
  }
}
