import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import amqp from 'amqplib';
import { defer, uniqueName } from '../fixture.mjs';
import { LOOPBACK } from '../servers/ports.mjs';
import { until } from '../until.mjs';

/** With `declare: false` the queue is left for the consumer to declare. `queueArguments` are its x-arguments. */
export async function openRabbitMq(t, { url = process.env.TEST_AMQP_URL, declare = true, queueArguments } = {}) {
  const connection = await amqp.connect(url, { noDelay: true });
  connection.on('error', () => {});
  const channel = await connection.createConfirmChannel();
  const queue = uniqueName('inlet');
  const controlQueue = `${queue}.sessions`;
  defer(t, async () => {
    await Promise.allSettled([queue, controlQueue].map((name) => channel.deleteQueue(name)));
    await connection.close().catch(() => {});
  });
  if (declare) await channel.assertQueue(queue, { arguments: queueArguments });
  const tap = await startTap(t, url);

  let sent = 0;
  async function send(messages) {
    for (const { id, type, aggregateType, aggregateId, correlationId, headers, body } of messages) {
      const all = { ...headers, aggregate_type: aggregateType, aggregate_id: aggregateId };
      const properties = { messageId: id, type, correlationId, headers: all, persistent: true };
      channel.sendToQueue(queue, Buffer.from(body), properties);
    }
    sent += messages.length;
    await channel.waitForConfirms();
  }

  // An acknowledgement that the broker lost with its connection is counted twice, but its message is then ready or held.
  async function unacknowledged() {
    const { messageCount } = await channel.checkQueue(queue);
    const { delivered, acknowledged } = tap.count(queue);
    return Math.max(sent - acknowledged, messageCount + delivered);
  }
  const acknowledged = () => until(async () => (await unacknowledged()) === 0, 'every message to be acknowledged');

  const from = { type: 'rabbitmq', url: tap.url, queue };
  return { from, queue, send, unacknowledged, acknowledged, channel, controlQueue, count: tap.count };
}

const PROTOCOL_HEADER_BYTES = 8;
const METHOD_FRAME = 1;
const BASIC = { class: 60, consume: 20, deliver: 60, ack: 80, reject: 90, nack: 120 };

/**
 * AMQP has no way to ask how many messages are unacknowledged, so the consumers' connections pass through here.
 * `count(queue)` gives how many messages are `delivered` and still held, and how many were `acknowledged` or `returned`.
 */
async function startTap(t, url) {
  const address = new URL(url);
  const target = { host: address.hostname, port: Number(address.port) || 5672, noDelay: true };
  const [subscriptions, sockets] = [[], new Set()];

  const listener = createServer({ noDelay: true }, (client) => {
    const [server, channels] = [connect(target), new Map()];
    for (const [from, to] of [
      [client, server],
      [server, client],
    ]) {
      sockets.add(from);
      from.on('error', () => {}).pipe(to);
      from.on('close', () => {
        sockets.delete(from);
        to.end();
        to.resume();
        for (const subscription of channels.values()) subscription.open = false;
      });
    }
    onBasicMethod(client, PROTOCOL_HEADER_BYTES, (channel, method, fields) => {
      const subscription = channels.get(channel);
      if (method === BASIC.consume) {
        const queue = fields.toString('utf8', 3, 3 + fields[2]);
        channels.set(channel, { queue, open: true, delivered: 0, acknowledged: 0, returned: 0 });
        subscriptions.push(channels.get(channel));
      } else if (method === BASIC.ack) subscription.acknowledged += 1;
      else if (method === BASIC.reject || method === BASIC.nack) subscription.returned += 1;
    });
    onBasicMethod(server, 0, (channel, method) => {
      if (method === BASIC.deliver) channels.get(channel).delivered += 1;
    });
  });
  await once(listener.listen(0, LOOPBACK), 'listening');
  defer(t, () => {
    for (const socket of sockets) socket.destroy();
    return new Promise((resolve) => listener.close(resolve));
  });
  address.host = `${LOOPBACK}:${listener.address().port}`;

  function count(name) {
    const total = { delivered: 0, acknowledged: 0, returned: 0 };
    for (const { queue, open, delivered, acknowledged, returned } of subscriptions) {
      if (queue !== name) continue;
      if (open) total.delivered += delivered - acknowledged - returned;
      total.acknowledged += acknowledged;
      total.returned += returned;
    }
    return total;
  }
  return { url: address.href, count };
}

/** A frame is its type (1 byte), channel (2), size (4), payload and an end marker (1). */
function onBasicMethod(socket, skip, listener) {
  let [pending, start] = [Buffer.alloc(0), skip];
  socket.on('data', (chunk) => {
    pending = Buffer.concat([pending, chunk]);
    while (pending.length >= start + 7) {
      const end = start + 7 + pending.readUInt32BE(start + 3);
      if (pending.length <= end) break;
      const payload = pending.subarray(start + 7, end);
      if (pending[start] === METHOD_FRAME && payload.readUInt16BE(0) === BASIC.class) {
        listener(pending.readUInt16BE(start + 1), payload.readUInt16BE(2), payload.subarray(4));
      }
      [pending, start] = [pending.subarray(end + 1), 0];
    }
  });
}
