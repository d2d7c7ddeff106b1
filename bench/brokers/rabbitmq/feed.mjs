// On a small machine, the CPU that amqplib spends on each message is taken from the broker and lowers the ceiling.
// So amqplib only opens the channel and reads the confirms; the publishes are encoded ahead and written to its socket.

import { once } from 'node:events';
import { encodePublish } from './frames.mjs';

/** @typedef {{ ch: number, connection: { frameMax: number, stream: import('node:net').Socket } }} ChannelInternals */

const MESSAGES_PER_WRITE = 500;
const MAX_UNCONFIRMED = 4000;

/**
 * @param {import('amqplib').ConfirmChannel} channel
 * @param {string} exchange
 * @param {Iterable<import('../../harness/plugins.mjs').Message>} messages
 * @returns The function that sends them all, and resolves when the last is confirmed.
 */
export function prepareFeed(channel, exchange, messages) {
  const { ch, connection } = /** @type {ChannelInternals} */ (/** @type {unknown} */ (channel));
  const route = { channel: ch, frameMax: connection.frameMax, exchange };
  const publishes = Array.from(messages, (message) => encodePublish(route, message));
  const total = publishes.length;
  /** @type {Buffer[]} */
  const writes = [];
  for (let from = 0; from < total; from += MESSAGES_PER_WRITE) {
    writes.push(Buffer.concat(publishes.slice(from, from + MESSAGES_PER_WRITE)));
  }

  let confirmed = 0;
  channel.on('ack', ({ deliveryTag }) => {
    confirmed = Math.max(confirmed, deliveryTag);
  });
  /** @param {number} count */
  async function untilConfirmed(count) {
    while (confirmed < count) await once(channel, 'ack');
  }

  return async () => {
    for (const [index, bytes] of writes.entries()) {
      await untilConfirmed((index + 1) * MESSAGES_PER_WRITE - MAX_UNCONFIRMED);
      connection.stream.write(bytes);
    }
    await untilConfirmed(total);
  };
}
