import { EventEmitter } from 'node:events';
import { onCommit } from './commits';
import { type ErrorCode, OutboxError } from './errors';
import { Lifecycle } from './lifecycle';
import { addon, errorFromWire, immediate, type NativeRelay, request, type WireError } from './native';
import type { Owner } from './owner';
import { relayOptions, type StartOptions, type StopOptions, startOptions, stopOptions } from './relay-options';
import { parse } from './shape';
import { type HandlerRequest, HandlerRunner } from './sinks/handler';
import { report } from './warnings';
import { weakly } from './weak';

/** What a relay or a consumer knows of itself. */
export interface Health {
  /** For liveness probes: true from `start` to `stop`, also through an outage, which a restart would not mend. */
  alive: boolean;
  /** Whether events can flow. */
  delivering: boolean;
  /** Why they cannot. `FAILING` means that the sink is reachable, but has refused all that it was lately given. */
  reason?: { code: ErrorCode | 'STOPPED' | 'PAUSED' | 'FAILING' | 'STUCK'; message: string };
  /** Of a relay that reads the write-ahead log. With `source: 'wal'` only `streaming` is set. */
  wal?: {
    /** False while another relay has the slot, or while there is none. */
    streaming: boolean;
    slot: string | null;
    /** The WAL that the server keeps for the slot. */
    retainedBytes: number | null;
    /** The WAL that the slot has not confirmed. */
    lagBytes: number | null;
    /** The ids of up to 10 events that keep failing, and so hold the slot. */
    stuck: string[];
  };
}

/** What {@link Relay.drain} did. */
export interface DrainResult {
  delivered: number;
  /** Events that were refused, and are now retrying or dead. */
  failed: number;
  /** Events that are still pending, as in {@link Status.pending}. */
  remaining: number;
}

type Notification = { warning: WireError } | { publish: HandlerRequest[] };

/** Delivers committed events, on Rust threads. Get one from {@link Outbox.relay}. */
export class Relay extends EventEmitter<{ warning: [warning: OutboxError] }> {
  /** @internal */
  readonly native: NativeRelay;
  readonly #owner: Owner;
  readonly #lifecycle: Lifecycle;
  readonly #source: ReturnType<typeof relayOptions>['source'];
  readonly #handler: HandlerRunner | undefined;
  readonly #warn: (warning: OutboxError) => void;

  /**
   * With `warn`, it is a part of something else, which hears its warnings and stops it.
   * @internal
   */
  constructor(owner: Owner, options: unknown, warn?: (warning: OutboxError) => void) {
    super();
    const { logger, ...config } = parse(relayOptions, options, 'options');
    this.#owner = owner;
    this.#source = config.source;
    const streams = typeof config.source === 'object';
    const name = typeof config.source === 'object' ? `relay of ${config.source.stream.table}` : 'relay';
    const identity = { name, host: require('node:os').hostname(), sink: config.sink.type, streams };
    this.#lifecycle = new Lifecycle(owner, warn ? { stop: async () => {} } : this);
    if (config.sink.type === 'handler') {
      this.#handler = new HandlerRunner(config.sink, (results) => this.native.answer(JSON.stringify(results)));
    }
    this.#warn = warn ?? ((warning) => report(warning, this.rawListeners('warning'), logger ?? owner.logger));
    const notify = weakly(this, Relay.#receive);
    this.native = immediate(
      () => new (addon().Relay)(owner.database(), JSON.stringify({ ...config, identity }), notify),
    );
  }

  /**
   * Starts delivering, and keeps the process alive until `stop`. Rejects on what waiting cannot mend, such as a
   * missing schema or refused credentials. A server that is merely unreachable gets a warning.
   */
  async start(options: StartOptions = {}): Promise<void> {
    this.#owner.checkOpen();
    return this.startForOwner(parse(startOptions, options, 'options'));
  }

  /**
   * A consumer that is stopping may still need it, though the outbox is closing.
   * @internal
   */
  startForOwner({ intervalMs = this.#source === 'wal' ? 1000 : 100 }: StartOptions): Promise<void> {
    const subscribe = () => onCommit(this.#owner.table, (setTimers, commits) => this.native.wake(setTimers, commits));
    return this.#lifecycle.start(subscribe, () => request((done) => this.native.start(intervalMs, done)));
  }

  /**
   * Finishes what is in flight, makes one last pass over what has been committed, and closes the relay's connections.
   * What it cannot deliver in time stays in the table. It may be called at any time, and `start` may follow.
   */
  async stop(options: StopOptions = {}): Promise<void> {
    const { timeoutMs } = parse(stopOptions, options, 'options');
    return this.#lifecycle.stop(async () => {
      await request((done) => this.native.stop(timeoutMs, done)).finally(() => this.#handler?.abortAll());
    });
  }

  /** Delivers what is due now, for a cron job or a test. It needs no `start`, and rejects on an outage. */
  async drain(): Promise<DrainResult> {
    this.#owner.checkOpen();
    return this.#lifecycle.run(() => request((done) => this.native.drain(done)));
  }

  /**
   * Drops the slot of a streamed table, and resolves to whether there was one. What it had not sent is given up, and
   * the next start is a first start. Stop all of its relays first. A slot that nobody reads fills the server's disk.
   */
  async dropSlot(): Promise<boolean> {
    if (typeof this.#source !== 'object')
      throw new OutboxError('INVALID_OPTION', 'Only a relay that streams a table has a slot that lasts.');
    return this.#owner.call('dropSlot', { of: this.#source.stream });
  }

  /** Prometheus text: the same as {@link Outbox.metrics}. */
  metrics(): Promise<string> {
    return this.#owner.call('metrics');
  }

  /** Answers at once, from memory. */
  health(): Health {
    return JSON.parse(this.native.health());
  }

  static #receive(relay: Relay, text: string): void {
    const notification: Notification = JSON.parse(text);
    if ('warning' in notification) relay.#warn(errorFromWire(notification.warning));
    else for (const each of notification.publish) void relay.#handler?.run(each);
  }
}
