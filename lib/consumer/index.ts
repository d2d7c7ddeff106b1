import { EventEmitter } from 'node:events';
import { onCommit } from '../commits';
import type { OutboxError } from '../errors';
import { Lifecycle } from '../lifecycle';
import { addon, errorFromWire, immediate, type NativeConsumer, request, type WireError } from '../native';
import type { Owner } from '../owner';
import { type Health, Relay } from '../relay';
import { type StopOptions, stopOptions } from '../relay-options';
import { parse } from '../shape';
import { report } from '../warnings';
import { type Call, Handling, type Setup } from './handling';
import { consumerOptions } from './options';

/** This process's commits wake its relay, so polling is only for what a crash has left behind. */
const RELAY = { intervalMs: 1000 };

/** Handles each message of a queue once, and sends what its handler enqueues. Get one from {@link Outbox.consumer}. */
export class Consumer extends EventEmitter<{ warning: [warning: OutboxError] }> {
  readonly #owner: Owner;
  readonly #lifecycle: Lifecycle;
  readonly #native: NativeConsumer;
  readonly #relay: Relay;
  /** A consumer with no sink may only ever receive, so its relay starts when there is first something to send. */
  readonly #hasSink: boolean;
  readonly #running = new Set<Handling>();
  #receiving = false;

  /** @internal */
  constructor(owner: Owner, options: unknown) {
    super();
    const { from, transaction, handler, messageId, timeoutMs, sink, relay, logger, ...rules } = parse(
      consumerOptions,
      options,
      'options',
    );
    const warn = (warning: OutboxError) => report(warning, this.rawListeners('warning'), logger ?? owner.logger);
    this.#owner = owner;
    this.#lifecycle = new Lifecycle(owner, this);
    this.#hasSink = sink !== undefined;
    this.#relay = new Relay(owner, { ...relay, sink: sink ?? owner.sink ?? from.defaultSink }, warn);

    const pool = owner.pool();
    const concurrency = rules.concurrency ?? Math.min(Math.max(1, Math.floor(pool.options.max / 2)), 1000);
    const prefetch = rules.prefetch ?? Math.min(Math.max(250, concurrency * 10), 65_535);
    const identity = { name: from.name, host: '', sink: '', streams: false };
    const config = {
      ...rules,
      concurrency,
      prefetch,
      identity,
      name: from.name,
      from: { ...from, defaultSink: undefined },
    };
    // Two topics may use the same ids for different messages.
    const queueOf: Setup['queueOf'] = ({ destination }) =>
      from.type === 'kafka' ? `${from.name}/${destination}` : from.name;
    const setup = { pool, table: owner.table, from, transaction, handler, messageId, timeoutMs, queueOf };

    const handle = (call: string) => this.#handle(setup, JSON.parse(call));
    const notify = (text: string) => {
      const notification: { warning: WireError } | { startRelay: null } = JSON.parse(text);
      if ('warning' in notification) warn(errorFromWire(notification.warning));
      else if (this.#receiving) this.#relay.startForOwner(RELAY).catch(warn);
    };
    this.#native = immediate(
      () => new (addon().Consumer)(owner.database(), this.#relay.native, JSON.stringify(config), handle, notify),
    );
  }

  /** Starts consuming, and keeps the process alive until `stop`. It rejects and warns as {@link Relay.start} does. */
  async start(): Promise<void> {
    this.#owner.checkOpen();
    const subscribe = () => onCommit(this.#owner.table, (changed) => changed && this.#native.wake());
    return this.#lifecycle.start(subscribe, async () => {
      this.#receiving = true;
      const sending = this.#hasSink ? this.#relay.startForOwner(RELAY) : undefined;
      await Promise.all([sending, request((done) => this.#native.start(done))]).catch(async (error) => {
        await this.#end(0);
        throw error;
      });
    });
  }

  /** Lets running handlers finish and their events be sent. Messages that have not begun go back to the broker. */
  async stop(options: StopOptions = {}): Promise<void> {
    const { timeoutMs } = parse(stopOptions, options, 'options');
    return this.#lifecycle.stop(() => this.#end(timeoutMs));
  }

  /** Answers at once, from memory. `delivering` says whether messages can be handled and their events sent. */
  health(): Health {
    const [own, relay]: [Health, Health] = [JSON.parse(this.#native.health()), this.#relay.health()];
    return own.delivering && relay.alive ? relay : own;
  }

  /** Prometheus text: the same as {@link Outbox.metrics}. */
  metrics(): Promise<string> {
    return this.#owner.call('metrics');
  }

  async #end(timeoutMs: number): Promise<void> {
    const deadline = Date.now() + timeoutMs;
    await request((done) => this.#native.stop(timeoutMs, done));
    this.#receiving = false;
    for (const handling of this.#running) handling.abandon('the consumer stopped before it finished');
    await this.#relay.stop({ timeoutMs: Math.min(Math.max(0, deadline - Date.now()), timeoutMs) });
  }

  async #handle(setup: Setup, call: Call): Promise<string> {
    const handling = new Handling(setup, call);
    this.#running.add(handling);
    const answer = await handling.answer;
    this.#running.delete(handling);
    return JSON.stringify(answer);
  }
}
