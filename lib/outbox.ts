import type { Pool, PoolClient } from 'pg';
import type { TransactionHandle } from './adapters/transaction';
import { announceCommit } from './commits';
import type { Consumer } from './consumer';
import type { ConsumerOptions } from './consumer/options';
import type { Session, SessionOptions } from './consumer/session';
import type { FailureGroup, Finding, RelayReport } from './diagnosis';
import { enqueueInto } from './enqueue';
import { OutboxError } from './errors';
import type { AnyEvents, EventMap, NewEvent } from './event';
import { Inbox } from './inbox';
import { lazy } from './lazy';
import { addon, immediate } from './native';
import {
  type ActionOptions,
  actionOptions,
  type ListedEvent,
  type ListOptions,
  listedFromWire,
  listOptions,
  type PruneOptions,
  pruneOptions,
  type RetryOptions,
  retryOptions,
  type Status,
  type TableSettings,
  tableSettings,
  type WireListed,
} from './operations';
import { Owner } from './owner';
import type { Relay } from './relay';
import type { RelayOptions, Sink } from './relay-options';
import {
  boolean,
  type Check,
  callback,
  expected,
  isRecord,
  Misfit,
  object,
  optional,
  parse,
  text,
  withDefault,
} from './shape';
import { schemaName, Table, tableName } from './table';
import { PoolTransaction, type Transaction } from './transaction';
import { type Logger, logger } from './warnings';

/** The options of {@link createOutbox}. With neither `pool` nor `connectionString`: `DATABASE_URL`, then `PG*`. */
export interface OutboxOptions {
  /** Your app's pool. Relays open their own few connections with the same settings. It is never ended for you. */
  pool?: Pool;
  /** In place of `pool`: the outbox opens one when it needs one. */
  connectionString?: string;
  /** By default the connection's `search_path` decides. */
  schema?: string;
  /** By default `'outbox'`. */
  table?: string;
  /** Gets the warnings of this outbox's relays. */
  logger?: Logger;
}

const pool: Check<Pool> = (value, path) =>
  isRecord(value) && 'totalCount' in value && isRecord(value.options)
    ? (value as unknown as Pool)
    : expected('a pg Pool (for anything else, give connectionString)', value, path);

const outboxFields = object(
  {
    pool: optional(pool),
    connectionString: optional(text(65_536)),
    schema: optional(schemaName),
    table: optional(tableName),
    logger: optional(logger),
  },
  {
    maxConnections: 'It belongs in outbox.relay().',
    sink: 'It belongs in outbox.relay().',
    retentionMs: 'It is a setting of the table: see outbox.configure().',
  },
);

const outboxOptions: typeof outboxFields = (value, path) => {
  if (isRecord(value) && 'totalCount' in value) throw new Misfit('Pass the pool as createOutbox({ pool }).');
  const options = outboxFields(value, path);
  if (options.pool && options.connectionString) throw new Misfit('Give pool or connectionString, not both.');
  if (options.table?.includes('.') && !options.schema) {
    throw new Misfit(`${path}.table has a dot in it. Give the schema apart, as { schema, table }.`);
  }
  return options;
};

const scriptOptions = object({ adopt: withDefault(boolean, false) });

/** One outbox table: writing to it, relaying from it and looking after it. Get one from {@link createOutbox}. */
export class Outbox<Events extends EventMap = AnyEvents> {
  /** Deduplication for received messages, and a consumer's dead letters. */
  readonly inbox: Inbox<Events>;
  readonly #owner: Owner;

  /** @internal */
  constructor(options: unknown) {
    const { schema, table, logger, ...source } = parse(outboxOptions, options, 'options');
    this.#owner = new Owner(new Table(table, schema), logger, source);
    this.inbox = new Inbox(this.#owner);
  }

  /** Creates the table, adopts a classic one or brings it up to date. Any number of replicas may call it at once. */
  async migrate(): Promise<void> {
    await this.#owner.call('migrate');
  }

  /** What `migrate` runs, for your own migration tool: for a new table, or with `adopt` for an existing classic one. */
  migrationSql(options: { adopt?: boolean } = {}): string {
    const { schema, name: table } = this.#owner.table;
    const request = JSON.stringify({ schema, table, ...parse(scriptOptions, options, 'options') });
    return immediate(() => addon().migrationSql(request));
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
    if (typeof options.source === 'object') return relay;
    const sink = options.sink ?? { type: 'rabbitmq' };
    const spelt = (each: unknown) => JSON.stringify(parse(lazy.sink, each, 'options.sink'));
    if (Array.from(this.#owner.assumedSinks.values()).some((assumed) => spelt(assumed) !== spelt(sink))) {
      const advice = 'Make the relay before you start the consumer, or give the consumer the same sink.';
      throw new OutboxError(
        'INVALID_OPTION',
        `A running consumer sends this table's events to another sink. ${advice}`,
      );
    }
    this.#owner.sink = sink;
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

  /** Counts the backlog. It asks the database, so it needs no running relay. */
  status(): Promise<Status> {
    return this.#owner.call('status');
  }

  /** Finds events: the undelivered in their order, then the delivered, latest first. A page ends early at 32 MiB. */
  async list(options: ListOptions = {}): Promise<ListedEvent<Events>[]> {
    const events = await this.#owner.call<WireListed[]>('list', parse(listOptions, options, 'filter'));
    return events.map(listedFromWire) as ListedEvent<Events>[];
  }

  /** Makes dead or retrying events due now, with a fresh count of attempts. Needs an `id` or a `state`. */
  retry(options: RetryOptions): Promise<number> {
    return this.#act('retry', retryOptions, options);
  }

  /** Deletes undelivered events for good, and lets their aggregates go on. Needs an `id` or a `state`. */
  discard(options: ActionOptions): Promise<number> {
    return this.#act('discard', actionOptions, options);
  }

  /** Sends delivered events again under their own ids, at the end of their aggregates' order. Needs a filter. */
  replay(options: ActionOptions): Promise<number> {
    return this.#act('replay', actionOptions, options);
  }

  /** Deletes delivered events now, and resolves to their number. Running relays do the same by themselves. */
  prune(options: PruneOptions = {}): Promise<number> {
    return this.#act('prune', pruneOptions, options);
  }

  /** Dead and retrying events, grouped by reason: the dead first, and the largest group first. */
  failures(): Promise<FailureGroup[]> {
    return this.#owner.call('failures');
  }

  /** The relays that are running on this table, in all processes. */
  async relays(): Promise<RelayReport[]> {
    const reports = await this.#owner.call<RelayReport[]>('relays');
    return reports.map((each) => ({ ...each, startedAt: new Date(each.startedAt), seenAt: new Date(each.seenAt) }));
  }

  /** Checks the set-up and the backlog, and says how to mend what it finds. By default the sink is at `AMQP_URL`. */
  async doctor(options: { sink?: Sink<Events> } = {}): Promise<Finding[]> {
    const fallback = this.#owner.sink ?? (process.env.AMQP_URL ? { type: 'rabbitmq' } : undefined);
    return this.#owner.call(
      'doctor',
      parse(
        object({
          sink: withDefault(
            optional((value, path) => lazy.sink(value, path)),
            fallback,
          ),
        }),
        options,
        'options',
      ),
    );
  }

  /** Prometheus text: the table's backlog, and the counts and connections of this outbox's relays and consumers. */
  metrics(): Promise<string> {
    return this.#owner.call('metrics');
  }

  /** Drops a replication slot of this database by its name; see {@link Relay.dropSlot}. */
  async dropSlot(name: string): Promise<boolean> {
    return this.#owner.call('dropSlot', { named: parse(lazy.slotName, name, "The slot's name") });
  }

  /** Stops every relay on this table from sending, in all processes, and waits for their passes to end. */
  async pause(): Promise<void> {
    await this.#owner.call('pause');
  }

  /** Undoes `pause`. */
  async resume(): Promise<void> {
    await this.#act('resume', () => ({}), {});
  }

  /** Changes the table's settings, for all relays. */
  async configure(settings: TableSettings): Promise<void> {
    await this.#owner.call('configure', parse(tableSettings, settings, 'settings'));
  }

  /** Stops all that this outbox started and closes what it opened. Your own pool stays open. */
  close(): Promise<void> {
    return this.#owner.close();
  }

  async #act(operation: string, check: Check<Pick<ActionOptions, 'onProgress'>>, options: unknown): Promise<number> {
    const { onProgress, ...input } = parse(check, options ?? {}, 'filter');
    const database = this.#owner.database();
    // A display that fails must not end the process in the middle of an action.
    const showProgress = async () => onProgress?.(database.progress());
    const timer = onProgress && setInterval(() => showProgress().catch(() => {}), 200);
    const count = await this.#owner.call<number>(operation, input).finally(() => clearInterval(timer));
    announceCommit(this.#owner.table, true);
    return count;
  }
}

/**
 * Makes an outbox. Nothing connects until it is used.
 * Give your event types, as in `createOutbox<{ OrderCreated: { total: number } }>()`, to have payloads checked.
 */
export function createOutbox<Events extends EventMap = AnyEvents>(options: OutboxOptions = {}): Outbox<Events> {
  return new Outbox(options);
}
