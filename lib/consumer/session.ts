import { randomUUID } from 'node:crypto';
import { SESSION } from '../claim';
import type { Cause } from '../enqueue/cause';
import { OutboxError } from '../errors';
import type { AnyEvents, EventMap } from '../event';
import { addon, immediate, type NativeSession, request } from '../native';
import type { Owner } from '../owner';
import { callback, Misfit, object, parse, tagged } from '../shape';
import { explainSqlError } from '../sql-errors';
import { PoolTransaction, type Transaction } from '../transaction';
import { type RabbitMqSource, rabbitMqSource } from './rabbitmq-source';

/** The options of {@link Outbox.session}. */
export interface SessionOptions {
  /** The `from` of the consumer that is to send the events. That consumer must be on this outbox's table. */
  via: RabbitMqSource;
}

const sessionOptions = object({
  via: (value, path) => {
    const { nodes, queue, controlQueue } = tagged({ rabbitmq: rabbitMqSource })(value, path);
    if (!controlQueue) throw new Misfit(`${path}.sessions is false, so that consumer would send nothing.`);
    return { nodes, queue, controlQueue };
  },
});

/**
 * Transactions whose events a consumer sends, for a process that cannot keep a relay running.
 * Get one from {@link Outbox.session}.
 */
export class Session<Events extends EventMap = AnyEvents> {
  readonly #owner: Owner;
  readonly #native: NativeSession;
  readonly #running = new Set<Promise<unknown>>();
  readonly #release: () => void;
  #closing: Promise<void> | undefined;

  /** @internal */
  constructor(owner: Owner, options: unknown) {
    const { via } = parse(sessionOptions, options, 'options');
    owner.checkOpen();
    this.#owner = owner;
    this.#native = immediate(() => new (addon().Session)(JSON.stringify(via)));
    this.#release = owner.hold({ stop: () => this.close() });
  }

  /**
   * Runs `work` in a transaction. If it enqueued anything, RabbitMQ must confirm a control message before the commit;
   * otherwise the transaction is rolled back. Once this resolves, the process is not needed any more.
   */
  async run<T>(work: (transaction: Transaction<Events>) => T): Promise<Awaited<T>> {
    const run = parse(callback<(transaction: Transaction) => T>(), work, 'The argument of run()');
    if (this.#closing) throw new OutboxError('CLOSED', 'This session has been closed. Create another one.');
    const { table } = this.#owner;
    const id = randomUUID();
    const cause: Cause = { table, key: { queue: SESSION, messageId: id } };

    const running = new PoolTransaction(this.#owner.pool(), table).run(cause, async (transaction) => {
      const result = await run(transaction);
      if (!cause.enqueued) return result;
      // The consumer knows from this lock whether the transaction is still open.
      await transaction.client.query('SELECT pg_advisory_xact_lock(hashtextextended($1, 0))', [id]).catch((error) => {
        throw explainSqlError(error);
      });
      await request((done) => this.#native.announce(id, done)).catch((cause: OutboxError) => {
        throw new OutboxError(cause.code, `The transaction was rolled back. ${cause.message}`, { cause });
      });
      return result;
    });
    this.#running.add(running);
    return running.finally(() => this.#running.delete(running));
  }

  /** Waits for its transactions, and closes its connection to RabbitMQ. */
  close(): Promise<void> {
    this.#closing ??= Promise.allSettled(this.#running).then(async () => {
      await request((done) => this.#native.close(done)).finally(this.#release);
    });
    return this.#closing;
  }
}
