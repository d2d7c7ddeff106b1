// Reads a topic with kafkajs's fetch call and its decoder. Its consumer is no use as a witness: on a broker that has
// just started, joining a group fails, and the restart races with its own disconnect.

import { setTimeout as sleep } from 'node:timers/promises';
import Broker from 'kafkajs/src/broker/index.js';
import ConnectionPool from 'kafkajs/src/network/connectionPool.js';
import socketFactory from 'kafkajs/src/network/socketFactory.js';

const RECONNECT_MS = 50;

/** Hands over each record of a one-node cluster's topic once, from its start, through any outage. */
export class TopicReader {
  /** For each partition, the offset to be read next. */
  next;
  /** Why the last fetch failed, if it did. */
  error;
  #closed = false;
  #reading;

  constructor({ address, logger, topic, partitions }, onRecord) {
    const [host, port] = address.split(':');
    const timeouts = { connectionTimeout: 10_000, requestTimeout: 10_000, enforceRequestTimeout: true };
    const settings = { host, port: Number(port), logger, socketFactory: socketFactory(), ...timeouts };
    this.next = Array(partitions).fill(0);
    this.#reading = this.#read(
      () => new Broker({ connectionPool: new ConnectionPool(settings), logger }),
      topic,
      onRecord,
    );
  }

  async close() {
    this.#closed = true;
    await this.#reading;
  }

  async #read(newBroker, topic, onRecord) {
    while (!this.#closed) {
      const broker = newBroker();
      try {
        await broker.connect();
        while (!this.#closed) await this.#fetch(broker, topic, onRecord);
      } catch (error) {
        this.error = error;
        await sleep(RECONNECT_MS);
      }
      await broker.disconnect();
    }
  }

  async #fetch(broker, topic, onRecord) {
    const partitions = this.next.map((fetchOffset, partition) => ({ partition, fetchOffset, maxBytes: 1 << 20 }));
    const { responses } = await broker.fetch({ maxWaitTime: 100, topics: [{ topic, partitions }] });
    this.error = undefined;
    for (const { partition, messages } of responses.flatMap((response) => response.partitions)) {
      // An answer begins with the whole batch that holds the offset.
      for (const message of messages.filter(({ offset }) => Number(offset) >= this.next[partition])) {
        this.next[partition] = Number(message.offset) + 1;
        onRecord({ ...message, topic, partition });
      }
    }
  }
}
