import { EventEmitter } from 'node:events';
import { keyPart, SESSION } from '../claim';
import { onCommit } from '../commits';
import type { OutboxError } from '../errors';
import { Lifecycle } from '../lifecycle';
import { addon, errorFromWire, immediate, type NativeConsumer, request, type WireError } from '../native';
import type { Owner } from '../owner';
import { type Health, Relay } from '../relay';
import { ruleFields, type StopOptions, stopOptions } from '../relay-options';
import { parse } from '../shape';
import { report } from '../warnings';
import { weakly } from '../weak';
import { handlingSql, type Setup } from './handling';
import { consumerOptions } from './options';
import { Runner, type Ticketed } from './runner';

/** This process's commits wake its relay, so polling is only for what a crash has left behind. */
const RELAY = { intervalMs: 1000 };

/** Handles each message of a queue once, and sends what its handler enqueues. Get one from {@link Outbox.consumer}. */
export class Consumer extends EventEmitter<{ warning: [warning: OutboxError] }> {
  readonly #owner: Owner;
  readonly #lifecycle: Lifecycle;
  readonly #options: ReturnType<typeof consumerOptions>;
  readonly #setup: Setup;
  #parts: { native: NativeConsumer; relay: Relay; runner: Runner; sink: unknown };
  #receiving = false;
  #sends = false;

  /** @internal */
  constructor(owner: Owner, options: unknown) {
    super();
    this.#options = parse(consumerOptions, options, 'options');
    const { from, transaction, handler, messageId, timeoutMs } = this.#options;
    // Two topics may use the same ids for different messages.
    const queueOf: Setup['queueOf'] = (topic) => keyPart(from.type === 'kafka' ? `${from.name}/${topic}` : from.name);
    this.#owner = owner;
    this.#lifecycle = new Lifecycle(owner, this);
    this.#setup = {
      pool: owner.pool(),
      table: owner.table,
      from,
      transaction,
      handler,
      messageId,
      timeoutMs,
      queueOf,
      checkSink: (sends) => {
        this.#sends ||= sends;
        if (this.#sends) owner.sink.use(this);
      },
      sql: handlingSql(owner.table, timeoutMs),
    };
    this.#parts = this.#assemble();
    if (this.#options.sink !== undefined) owner.sink.declare(this.#options.sink);
  }

  /** Starts consuming, and keeps the process alive until `stop`. It rejects and warns as {@link Relay.start} does. */
  async start(): Promise<void> {
    this.#owner.checkOpen();
    const subscribe = () => onCommit(this.#owner.table, (changed) => changed && this.#parts.native.wake());
    return this.#lifecycle.start(subscribe, async () => {
      // The outbox's relay may have been made after this consumer.
      if (this.#parts.sink !== this.#sink()) this.#parts = this.#assemble();
      const { native, relay, runner, sink } = this.#parts;
      runner.accept(true);
      this.#receiving = true;
      if (this.#options.sink === undefined) this.#owner.sink.assume(this, sink);
      // A consumer with no sink may only ever receive, so its relay starts when there is first something to send.
      const sending = this.#options.sink === undefined ? undefined : relay.startForOwner(RELAY);
      await Promise.all([sending, request((done) => native.start(done))]).catch(async (error) => {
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
    const [own, relay]: [Health, Health] = [JSON.parse(this.#parts.native.health()), this.#parts.relay.health()];
    return own.delivering && relay.alive ? relay : own;
  }

  /** Prometheus text: the same as {@link Outbox.metrics}. */
  metrics(): Promise<string> {
    return this.#owner.call('metrics');
  }

  async #end(timeoutMs: number): Promise<void> {
    const deadline = Date.now() + timeoutMs;
    // The addon first, so that it has given up each aggregate before it hears that one of its messages was left.
    const stopping = request((done) => this.#parts.native.stop(timeoutMs, done));
    this.#parts.runner.accept(false);
    await stopping.finally(() => {
      this.#receiving = false;
      this.#owner.sink.release(this);
      this.#parts.runner.abandonAll('the consumer stopped before it finished');
      return this.#parts.relay.stop({ timeoutMs: Math.min(Math.max(0, deadline - Date.now()), timeoutMs) });
    });
  }

  #sink(): unknown {
    return this.#options.sink ?? this.#owner.sink.current ?? this.#options.from.defaultSink;
  }

  #origins(): string[] {
    const [{ from }, { queueOf }] = [this.#options, this.#setup];
    if (from.type === 'kafka') return from.topics.map(queueOf);
    return from.controlQueue ? [queueOf(undefined), SESSION] : [queueOf(undefined)];
  }

  async #startRelay(): Promise<void> {
    this.#setup.checkSink(true);
    await this.#parts.relay.startForOwner(RELAY);
  }

  #concurrency(): number {
    const { max } = this.#setup.pool.options;
    const { concurrency = Math.min(Math.max(1, Math.floor(max / 2)), 1000), transaction } = this.#options;
    // More handlers would only wait for a connection. An ORM has a pool of its own.
    return transaction ? concurrency : Math.min(concurrency, max);
  }

  #assemble() {
    const { from, relay: relayOptions } = this.#options;
    const rules = Object.entries(this.#options).filter(([name]) => name in ruleFields);
    const concurrency = this.#concurrency();
    const config = JSON.stringify({
      ...Object.fromEntries(rules),
      concurrency,
      prefetch: this.#options.prefetch ?? Math.min(Math.max(250, concurrency * 10), 65_535),
      name: from.name,
      origins: this.#origins(),
      identity: { name: from.name, host: '', sink: '', streams: false },
      from: { ...from, defaultSink: undefined },
    });
    const sink = this.#sink();
    const relay = new Relay(this.#owner, { ...relayOptions, sink }, this.#warn);
    const notify = weakly(this, Consumer.#receive);
    const native = immediate(() => new (addon().Consumer)(this.#owner.database(), relay.native, config, notify));
    const runner = new Runner(this.#setup, concurrency, (replies) => native.answer(JSON.stringify(replies)));
    return { native, relay, runner, sink };
  }

  readonly #warn = (warning: OutboxError) =>
    report(warning, this.rawListeners('warning'), this.#options.logger ?? this.#owner.logger);

  static #receive(consumer: Consumer, text: string): void {
    const notification: { warning: WireError } | { handle: Ticketed[] } | { startRelay: null } = JSON.parse(text);
    if ('handle' in notification) consumer.#parts.runner.push(notification.handle);
    else if ('warning' in notification) consumer.#warn(errorFromWire(notification.warning));
    else if (consumer.#receiving) consumer.#startRelay().catch(consumer.#warn);
  }
}
