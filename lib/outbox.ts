import type { PoolClient } from 'pg';
import type { TransactionHandle } from './adapters/transaction';
import { OutboxAdmin } from './admin';
import type { Consumer } from './consumer';
import type { ConsumerOptions } from './consumer/options';
import type { Session, SessionOptions } from './consumer/session';
import { enqueueInto } from './enqueue';
import type { AnyEvents, EventMap, NewEvent } from './event';
import { Inbox } from './inbox';
import { lazy } from './lazy';
import { type OutboxOptions, outboxOptions } from './outbox-options';
import { Owner } from './owner';
import type { Relay } from './relay';
import type { RelayOptions } from './relay-options';
import { callback, isRecord, parse } from './shape';
import { Table } from './table';
import { PoolTransaction, type Transaction } from './transaction';

/** One outbox table: writing to it, relaying from it and looking after it. Get one from {@link createOutbox}. */
export class Outbox<Events extends EventMap = AnyEvents> extends OutboxAdmin<Events> {
  /** Deduplication for received messages, and a consumer's dead letters. */
  readonly inbox: Inbox<Events>;
  readonly #owner: Owner;

  /** @internal */
  constructor(options: unknown) {
    const { schema, table, logger, ...source } = parse(outboxOptions, options, 'options');
    const owner = new Owner(new Table(table, schema), logger, source);
    super(owner);
    this.#owner = owner;
    this.inbox = new Inbox(owner);
  }

  /** Writes an event in the transaction that `client` has open, and resolves to its id. */
  enqueue(client: TransactionHandle, event: NewEvent<Events>): Promise<string>;
  /** Writes several events in one statement, and resolves to their ids in order. */
  enqueue(client: TransactionHandle, events: readonly NewEvent<Events>[]): Promise<string[]>;
  enqueue(client: TransactionHandle, input: unknown): Promise<string | string[]> {
    return enqueueInto(this.#owner.table, client, input);
  }

  /** Runs `work` in a transaction on the pool: commits when it resolves, and rolls back when it throws. */
  async transaction<T>(work: (transaction: Transaction<Events>) => T): Promise<Awaited<T>> {
    const run = parse(callback<(transaction: Transaction) => T>(), work, 'The argument of transaction()');
    return new PoolTransaction(this.#owner.pool(), this.#owner.table).run(undefined, (transaction) => run(transaction));
  }

  /** Makes a relay for this table. It does nothing until `start` or `drain`. */
  relay(options: RelayOptions<Events> = {}): Relay {
    const relay = new lazy.Relay(this.#owner, options);
    // A streamed table is another table, with a sink of its own.
    if (!isRecord(options.source)) this.#owner.sink.declare(options.sink ?? { type: 'rabbitmq' });
    return relay;
  }

  /** Makes a consumer, whose handler has exactly one effect for each message. It does nothing until `start`. */
  consumer<Client = PoolClient>(options: ConsumerOptions<Events, Client>): Consumer {
    return new lazy.Consumer(this.#owner, options);
  }

  /** Makes a session: transactions whose events a consumer sends. It connects on first use. */
  session(options: SessionOptions): Session<Events> {
    return new lazy.Session(this.#owner, options);
  }

  /** Stops all that this outbox started and closes what it opened. Your own pool stays open. */
  close(): Promise<void> {
    return this.#owner.close();
  }
}

/**
 * Makes an outbox. Nothing connects until it is used.
 * Give your event types, as in `createOutbox<{ OrderCreated: { total: number } }>()`, to have payloads checked.
 */
export function createOutbox<Events extends EventMap = AnyEvents>(options: OutboxOptions = {}): Outbox<Events> {
  return new Outbox(options);
}
