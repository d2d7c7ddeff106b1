import { announceCommit } from '../commits';
import type { AnyEvents, EventMap } from '../event';
import { lazy } from '../lazy';
import { addon, immediate } from '../native';
import type { Owner } from '../owner';
import type { Sink } from '../relay-options';
import { boolean, type Check, object, optional, parse, withDefault } from '../shape';
import { type FailureGroup, type Finding, type Overview, type RelayReport, reportFromWire } from './diagnosis';
import type { Page } from './filters';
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

const scriptOptions = object({ adopt: withDefault(boolean, false) });

/** The part of an {@link Outbox} that looks after its table. It asks the database, and needs no running relay. */
export class OutboxAdmin<Events extends EventMap = AnyEvents> {
  readonly #owner: Owner;

  /** @internal */
  constructor(owner: Owner) {
    this.#owner = owner;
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

  /** Rejects unless the schema is up to date and this role can relay and consume on it. It changes nothing. */
  async verify(): Promise<void> {
    await this.#owner.call('verify');
  }

  /** Counts the backlog. It asks the database, so it needs no running relay. */
  status(): Promise<Status> {
    return this.#owner.call('status');
  }

  /** Finds events: the undelivered in their order, then the delivered, latest first. A page ends early at 32 MiB. */
  async list(options: ListOptions = {}): Promise<ListedEvent<Events>[]> {
    return (await this.page(options, { bodies: true })).entries;
  }

  /** @internal */
  async page(options: unknown, { bodies }: { bodies: boolean }): Promise<Page<ListedEvent<Events>>> {
    const request = { ...parse(listOptions, options, 'filter'), bodies };
    const { entries, more } = await this.#owner.call<Page<WireListed>>('list', request);
    return { entries: entries.map(listedFromWire) as ListedEvent<Events>[], more };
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
    return (await this.#owner.call<RelayReport[]>('relays')).map(reportFromWire);
  }

  /** @internal */
  async overview(): Promise<Overview> {
    const overview = await this.#owner.call<Overview>('overview');
    return { ...overview, relays: overview.relays.map(reportFromWire) };
  }

  /** Checks the set-up and the backlog, and says how to mend what it finds. By default the sink is at `AMQP_URL`. */
  async doctor(options: { sink?: Sink<Events> } = {}): Promise<Finding[]> {
    const fallback = this.#owner.sink.current ?? (process.env.AMQP_URL ? { type: 'rabbitmq' } : undefined);
    const doctorOptions = object({ sink: withDefault(optional(lazy.sink), fallback) });
    return this.#owner.call('doctor', parse(doctorOptions, options, 'options'));
  }

  /**
   * The doctor's findings on replication slots alone.
   * @internal
   */
  slots(): Promise<Finding[]> {
    return this.#owner.call('slots');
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
