import type { AnyEvents, EventMap } from './event';
import { integer, Misfit, object, oneOf, optional, tagged, withDefault } from './shape';
import { type HandlerSink, handlerSink } from './sinks/handler';
import { type KafkaSink, kafkaSink } from './sinks/kafka';
import { type RabbitMqSink, rabbitMqSink } from './sinks/rabbitmq';
import { source, type WalSource } from './source';
import { type Logger, logger } from './warnings';

/** Where events go. Every relay on one table must have the same. */
export type Sink<Events extends EventMap = AnyEvents> = RabbitMqSink | KafkaSink | HandlerSink<Events>;

/** The options of {@link Outbox.relay}. */
export interface RelayOptions<Events extends EventMap = AnyEvents> {
  /**
   * By default, `'polling'`, the outbox table. With `'wal'` the write-ahead log wakes the relay, so that writers in
   * other processes get the latency of this one. A {@link WalSource} streams another table instead.
   */
  source?: 'polling' | 'wal' | WalSource;
  /** By default RabbitMQ at `AMQP_URL`, exchange `events`. */
  sink?: Sink<Events>;
  /** By default each aggregate's events are delivered in order. `'none'` gives that up, for speed on a hot one. */
  ordering?: 'aggregate' | 'none';
  /** After this many failures an event is dead. By default it is tried for ever. Outages do not count. */
  maxAttempts?: number;
  /** By default an aggregate waits behind its dead event for `retry` or `discard`. `'continue'` lets it go on. */
  onDead?: 'wait' | 'continue';
  /** The wait after an event's first failure, which doubles with each further one. By default 500. */
  retryDelayMs?: number;
  /** The longest wait between an event's attempts. By default 30 seconds. */
  maxRetryDelayMs?: number;
  /** The most events that one pass reads. By default 2,000. */
  batchSize?: number;
  /** The most database connections that the relay opens. By default 4. */
  maxConnections?: number;
  /** Gets the relay's warnings. By default the outbox's logger. */
  logger?: Logger;
}

/** The options of {@link Relay.start}. */
export interface StartOptions {
  /**
   * How often to look for events that other processes wrote. By default 100, or 1,000 with `source: 'wal'`.
   * A commit in this process wakes the relay at once.
   */
  intervalMs?: number;
}

/** The options of {@link Relay.stop} and {@link Consumer.stop}. */
export interface StopOptions {
  /** The longest that stopping may take. By default 10 seconds. */
  timeoutMs?: number;
}

export const ruleFields = {
  ordering: withDefault(oneOf('aggregate', 'none'), 'aggregate'),
  maxAttempts: optional((value, path) => (value === Infinity ? undefined : integer(1)(value, path))),
  onDead: withDefault(oneOf('wait', 'continue'), 'wait'),
  retryDelayMs: withDefault(integer(1), 500),
  maxRetryDelayMs: withDefault(integer(1), 30_000),
};

export const sink = tagged({ rabbitmq: rabbitMqSink, kafka: kafkaSink, handler: handlerSink });

const relayFields = {
  source: withDefault(source, 'polling'),
  sink: withDefault(sink, { type: 'rabbitmq' }),
  ...ruleFields,
  batchSize: withDefault(integer(1, 100_000), 2000),
  maxConnections: withDefault(integer(1, 32), 4),
  logger: optional(logger),
};

const relayShape = object(relayFields, {
  intervalMs: 'It belongs in relay.start().',
  retentionMs: 'It is a setting of the table: see outbox.configure().',
  ...Object.fromEntries(['url', 'exchange', 'routingKey', 'unroutable'].map((name) => [name, 'It belongs in sink.'])),
});

export const relayOptions: typeof relayShape = (value, path) => {
  const options = relayShape(value, path);
  if (typeof options.source === 'object' && (options.maxAttempts !== undefined || options.onDead !== 'wait')) {
    throw new Misfit('A streamed table has no dead events, so maxAttempts and onDead do not apply. See source.skip.');
  }
  return options;
};

export const startOptions = object({ intervalMs: optional(integer(1)) });
export const stopOptions = object({ timeoutMs: withDefault(integer(0), 10_000) });
