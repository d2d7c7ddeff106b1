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
  /** Starts and stops take effect in the order in which they were called. */
  #lastChange: Promise<unknown> = Promise.resolve();
  #detach: (() => void) | undefined;
  #drains = 0;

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
    const starting = this.#lastChange.then(async () => {
      if (this.#detach) return;
      const detach = this.#attach();
      await request((done) => this.#native.start(intervalMs, done)).catch((error) => {
        detach();
        throw error;
      });
      this.#detach = detach;
    });
    this.#lastChange = starting.catch(() => {});
    this.#owner.adopt(this);
    return starting;
  }

  /**
   * Finishes what is in flight, delivers what has been committed so far, and closes the relay's connections.
   * What it cannot deliver in time stays in the table. It may be called at any time, and `start` may follow.
   */
  async stop(options: StopOptions = {}): Promise<void> {
    const { timeoutMs } = parse(stopOptions, options, 'options');
    const stopping = this.#lastChange.then(async () => {
      await request((done) => this.#native.stop(timeoutMs, done));
      this.#detach?.();
      this.#detach = undefined;
      this.#handler?.abortAll();
      if (this.#lastChange === stopping) this.#owner.forget(this);
    });
    this.#lastChange = stopping;
    return stopping;
  }

  /** Delivers what is due now, for a cron job or a test. It needs no `start`, and rejects on an outage. */
  async drain(): Promise<DrainResult> {
    this.#owner.checkOpen();
    this.#owner.adopt(this);
    await this.#lastChange;
    this.#drains++;
    try {
      return await request((done) => this.#native.drain(done));
    } finally {
      if (--this.#drains === 0 && !this.#detach) this.#owner.forget(this);
    }
  }

  /** Answers at once, from memory. */
  health(): Health {
    return JSON.parse(this.#native.health());
  }

  #attach(): () => void {
    const keepAlive = setInterval(() => {}, 2 ** 30);
    const unsubscribe = onCommit(this.#owner.table, (scheduled) => this.#native.wake(scheduled));
    return () => {
      clearInterval(keepAlive);
      unsubscribe();
    };
  }

  #receive(notification: Notification): void {
    if ('publish' in notification) for (const each of notification.publish) void this.#handler?.run(each);
    else report(errorFromWire(notification.warning), this.rawListeners('warning'), this.#logger);
  }
}
