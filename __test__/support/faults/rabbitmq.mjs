// RabbitMQ in the fault suite: a node of its own, a reader that outlives its crashes, and the faults that only it has.

import assert from 'node:assert/strict';
import { once } from 'node:events';
import amqp from 'amqplib';
import { defer } from '../fixture.mjs';
import { startRabbitMq } from '../servers/rabbitmq.mjs';
import { until } from '../until.mjs';

const EXCHANGE = 'events';
const QUEUE = 'everything';
const QUEUE_BYTES = 8 << 20;
const ACK_EVERY = 200;

export async function openRabbitMq(t) {
  const server = await startRabbitMq();
  defer(t, () => server.stop());
  const reader = new Reader(server.url);
  await reader.connect();
  defer(t, () => reader.close());

  const faults = {
    async 'broker alarm'({ watch, linger }) {
      const noticed = await watch(['BROKER_BLOCKED']);
      await server.alarm(true);
      await noticed();
      await linger();
      await server.alarm(false);
    },

    async 'queue full'({ watch, linger }) {
      const noticed = await watch(['NACKED', 'FAILING']);
      await reader.pause();
      // A queue that refuses a large message may still have room for small ones.
      for (let bytes = QUEUE_BYTES / 8; bytes >= 1; ) {
        if (!(await reader.send(Buffer.alloc(bytes)))) bytes /= 2;
      }
      await noticed();
      await linger();
      await reader.resume();
    },

    async 'exchange deleted'({ linger }) {
      await reader.channel.deleteExchange(EXCHANGE);
      await until(() => reader.hasExchange(), 'a relay to miss the exchange and declare it again');
      // Its binding went with it, so for now every event is unroutable.
      await linger();
      await reader.declare();
    },
  };

  return {
    url: server.url,
    sinkAt: (url) => ({ type: 'rabbitmq', url, exchange: EXCHANGE }),
    receipts: reader.receipts,
    settled: () => reader.settled(),
    kill: server.kill,
    start: () => server.start().then(() => reader.connect()),
    faults,
  };
}

/** Acknowledges only what it has written down. What is unacknowledged at a crash comes again, as a duplicate. */
class Reader {
  receipts = [];
  channel;
  #url;
  #connection;
  #consumerTag;
  #delivered = 0;
  #reachedEnd = false;

  constructor(url) {
    this.#url = url;
  }

  async connect() {
    this.#connection = await amqp.connect(this.#url, { noDelay: true });
    this.#connection.on('error', () => {});
    this.channel = await this.#connection.createConfirmChannel();
    await this.channel.prefetch(ACK_EVERY * 10);
    await this.declare();
    await this.resume();
  }

  async declare() {
    await this.channel.assertExchange(EXCHANGE, 'topic');
    await this.channel.assertQueue(QUEUE, {
      arguments: { 'x-max-length-bytes': QUEUE_BYTES, 'x-overflow': 'reject-publish' },
    });
    await this.channel.bindQueue(QUEUE, EXCHANGE, '#');
  }

  async resume() {
    const { channel } = this;
    const receive = (message) => {
      const { messageId, type } = message.properties;
      if (messageId) this.receipts.push(messageId);
      else if (type === 'end') this.#reachedEnd = true;
      if (!messageId || ++this.#delivered % ACK_EVERY === 0) channel.ack(message, true);
    };
    this.#consumerTag = (await channel.consume(QUEUE, receive)).consumerTag;
  }

  async pause() {
    await this.channel.cancel(this.#consumerTag);
    this.channel.ackAll();
  }

  /** Resolves to whether the queue took it. */
  send(body, type) {
    return new Promise((resolve) => this.channel.sendToQueue(QUEUE, body, { type }, (nack) => resolve(!nack)));
  }

  async hasExchange() {
    const channel = await this.#connection.createChannel();
    const closed = once(channel, 'close').catch(() => {});
    const found = await channel.checkExchange(EXCHANGE).catch(() => undefined);
    await (found ? channel.close() : closed);
    return Boolean(found);
  }

  async settled() {
    assert(await this.send(Buffer.alloc(0), 'end'), 'the queue is still full');
    await until(() => this.#reachedEnd, 'the queue to be read to its end');
  }

  close() {
    return this.#connection.close().catch(() => {});
  }
}
