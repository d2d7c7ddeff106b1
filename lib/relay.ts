import { EventEmitter } from 'node:events';
import { onCommit } from './commits';
import type { ErrorCode, OutboxError } from './errors';
import { addon, errorFromWire, immediate, type NativeRelay, request, type WireError } from './native';
import type { Owner } from './owner';
import { relayOptions, type StartOptions, type StopOptions, startOptions, stopOptions } from './relay-options';
import { parse } from './shape';
import { type HandlerRequest, HandlerRunner } from './sinks/handler';
import { type Logger, report } from './warnings';

/** What a relay knows of itself. */
export interface Health {
  /** For liveness probes: true from `start` to `stop`, also through an outage, which a restart would not mend. */
  alive: boolean;
  /** Whether events can flow. */
  delivering: boolean;
  /** Why they cannot. `FAILING` means that the sink is reachable, but has refused all that it was lately given. */
  reason?: { code: ErrorCode | 'STOPPED' | 'PAUSED' | 'FAILING'; message: string };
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
  readonly #owner: Owner;
  readonly #native: NativeRelay;
  readonly #logger: Logger | undefined;
  readonly #handler: HandlerRunner | undefined;
  /** Every call waits for the last `stop`, so that calls take effect in the order in which they were made. */
  #stopped: Promise<void> = Promise.resolve();
  #started: Promise<void> | undefined;
  /** Undoes what the last `start` did to this process. */
  #detach = () => {};

  /** @internal */
  constructor(owner: Owner, options: unknown) {
    super();
    const { logger, ...config } = parse(relayOptions, options, 'options');
    this.#owner = owner;
    this.#logger = logger ?? owner.logger;
    if (config.sink.type === 'handler') {
      this.#handler = new HandlerRunner(config.sink, (results) => this.#native.answer(JSON.stringify(results)));
    }
    const notify = (message: string) => this.#receive(JSON.parse(message));
    this.#native = immediate(() => new (addon().Relay)(owner.database(), JSON.stringify(config), notify));
  }

  /**
   * Starts delivering, and keeps the process alive until `stop`. Rejects on what waiting cannot mend, such as a
   * missing schema or refused credentials. A server that is merely unreachable gets a warning.
   */
  async start(options: StartOptions = {}): Promise<void> {
    const { intervalMs } = parse(startOptions, options, 'options');
    this.#owner.checkOpen();
    if (this.#started) return this.#started;
    const release = this.#owner.hold(this);
    const started = this.#stopped.then(async () => {
      const detach = this.#attach(release);
      try {
        await request((done) => this.#native.start(intervalMs, done));
      } catch (error) {
        if (this.#started === started) this.#started = undefined;
        detach();
        throw error;
      }
    });
    this.#started = started;
    return started;
  }

  /**
   * Finishes what is in flight, delivers what has been committed so far, and closes the relay's connections.
   * What it cannot deliver in time stays in the table. It may be called at any time, and `start` may follow.
   */
  async stop(options: StopOptions = {}): Promise<void> {
    const { timeoutMs } = parse(stopOptions, options, 'options');
    this.#started = undefined;
    this.#stopped = this.#stopped.then(async () => {
      await request((done) => this.#native.stop(timeoutMs, done));
      this.#detach();
      this.#handler?.abortAll();
    });
    return this.#stopped;
  }

  /** Delivers what is due now, for a cron job or a test. It needs no `start`, and rejects on an outage. */
  async drain(): Promise<DrainResult> {
    this.#owner.checkOpen();
    const release = this.#owner.hold(this);
    return this.#stopped.then(() => request<DrainResult>((done) => this.#native.drain(done))).finally(release);
  }

  /** Answers at once, from memory. */
  health(): Health {
    return JSON.parse(this.#native.health());
  }

  #attach(release: () => void): () => void {
    const keepAlive = setInterval(() => {}, 2 ** 30);
    const unsubscribe = onCommit(this.#owner.table, (scheduled) => this.#native.wake(scheduled));
    this.#detach = () => {
      clearInterval(keepAlive);
      unsubscribe();
      release();
    };
    return this.#detach;
  }

  #receive(notification: Notification): void {
    if ('publish' in notification) for (const each of notification.publish) void this.#handler?.run(each);
    else report(errorFromWire(notification.warning), this.rawListeners('warning'), this.#logger);
  }
}
