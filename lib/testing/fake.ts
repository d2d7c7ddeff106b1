import type { PoolClient } from 'pg';
import { notInTransaction, type TransactionHandle, transactionEnded } from '../adapters/transaction';
import { parseEvents } from '../enqueue';
import { insertStatement } from '../enqueue/insert';
import { OutboxError } from '../errors';
import type { AnyEvents, EventMap, NewEvent } from '../event';
import { type Claim, claim } from '../inbox';
import { callback, expected, isRecord, object, optional, parse } from '../shape';
import { Table } from '../table';
import { bindEnqueue, type Transaction } from '../transaction';
import { type EnqueuedEvent, fromRow } from './enqueued';

/** The options of {@link createFakeOutbox}. */
export interface FakeOutboxOptions {
  /** Your stub, which `transaction` hands out as its `client`. By default every `query` finds no rows. */
  client?: object;
}

/** The calls of an outbox that a service's own code makes, in memory. */
export interface FakeOutbox<Events extends EventMap = AnyEvents> {
  /** What has been enqueued, in order. The events of a `transaction` appear when it commits. */
  readonly events: readonly EnqueuedEvent<Events>[];
  /** Checks the event as the real one does. Any object counts as a transaction, except a pool. */
  enqueue(client: TransactionHandle, event: NewEvent<Events>): Promise<string>;
  /** The same for several events: all of them, or none. */
  enqueue(client: TransactionHandle, events: readonly NewEvent<Events>[]): Promise<string[]>;
  /** Keeps the events and claims of `work` if it resolves, and drops them if it throws. */
  transaction<T>(work: (transaction: Transaction<Events>) => T): Promise<Awaited<T>>;
  /** `claim` resolves to true the first time. A second copy does not wait for the first one's transaction. */
  readonly inbox: { claim(client: TransactionHandle, message: Claim): Promise<boolean> };
  /** Forgets all events and claims. */
  clear(): void;
}

interface Pending {
  open: boolean;
  events: EnqueuedEvent[];
  keys: string[];
}

const fakeOptions = object({
  client: optional((value, path) => (isRecord(value) ? value : expected('an object', value, path))),
});
const EMPTY_CLIENT = { query: async () => ({ rows: [], rowCount: 0 }) };

/** Makes an outbox for unit tests, which needs no database and refuses the events that the real one refuses. */
export function createFakeOutbox<Events extends EventMap = AnyEvents>(options?: FakeOutboxOptions): FakeOutbox<Events>;
export function createFakeOutbox(options: FakeOutboxOptions = {}): FakeOutbox {
  const stub = parse(fakeOptions, options, 'options').client ?? EMPTY_CLIENT;
  const events: EnqueuedEvent[] = [];
  /** The ids and claims that the database's unique indexes would hold. */
  const taken = new Set<string>();
  const transactions = new WeakMap<object, Pending>();

  function pendingOn(client: unknown): Pending {
    if (!isRecord(client) && typeof client !== 'function') {
      throw notInTransaction('The first argument is not a database client');
    }
    if ('totalCount' in client) throw notInTransaction('A pool runs each statement in a transaction of its own');
    const pending = transactions.get(client) ?? { open: true, events, keys: [] };
    if (!pending.open) throw transactionEnded();
    return pending;
  }

  function take(pending: Pending, key: string): void {
    taken.add(key);
    pending.keys.push(key);
  }

  async function enqueue(client: TransactionHandle, input: unknown): Promise<string | string[]> {
    const pending = pendingOn(client);
    const rows = parseEvents(input);
    // For its limit on the size of one call.
    insertStatement(new Table(), rows);
    const ids = new Set<string>();
    for (const { id } of rows) {
      if (taken.has(id) || ids.has(id)) throw new OutboxError('DUPLICATE_ID', `An event with the id ${id} exists.`);
      ids.add(id);
    }
    for (const row of rows) {
      take(pending, row.id);
      pending.events.push(fromRow(row, Date.now()));
    }
    return Array.isArray(input) ? [...ids] : ([...ids][0] as string);
  }

  async function transaction<T>(work: (transaction: Transaction) => T): Promise<Awaited<T>> {
    const run = parse(callback<typeof work>(), work, 'The argument of transaction()');
    // An object of its own, by which `enqueue` knows the transaction.
    const client: PoolClient = Object.create(stub);
    const pending: Pending = { open: true, events: [], keys: [] };
    transactions.set(client, pending);
    try {
      const result = await run({ client, enqueue: bindEnqueue(client, (input) => enqueue(client, input)) });
      for (const event of pending.events) events.push(event);
      return result;
    } catch (error) {
      for (const key of pending.keys) taken.delete(key);
      throw error;
    } finally {
      pending.open = false;
    }
  }

  const inbox: FakeOutbox['inbox'] = {
    async claim(client, message) {
      const pending = pendingOn(client);
      const key = JSON.stringify(parse(claim, message, 'message'));
      if (taken.has(key)) return false;
      take(pending, key);
      return true;
    },
  };

  function clear(): void {
    events.length = 0;
    taken.clear();
  }

  return { events, enqueue: enqueue as FakeOutbox['enqueue'], transaction, inbox, clear };
}
