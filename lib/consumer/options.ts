import type { PoolClient } from 'pg';
import { type AmqpConnection, amqpNodes } from '../connection/amqp';
import { type Guarded, type KafkaConnection, kafkaFields, kafkaMisplaced, kafkaSettings } from '../connection/kafka';
import type { AnyEvents, EventMap } from '../event';
import type { Message } from '../message';
import { type RelayOptions, ruleFields, type Sink } from '../relay-options';
import {
  anything,
  boolean,
  type Check,
  callback,
  expected,
  integer,
  isRecord,
  Misfit,
  object,
  oneOf,
  oneOrMany,
  optional,
  shortText,
  tagged,
  text,
  withDefault,
} from '../shape';
import type { Transaction } from '../transaction';
import { type Logger, logger } from '../warnings';

/** Routes messages from an exchange to the consumer's queue. */
export interface Binding {
  /** By default `'events'`. A missing one is declared as a durable topic exchange. */
  exchange?: string;
  /** One or more patterns, such as `'OrderCreated'` or `'#'`. */
  routingKey: string | readonly string[];
}

/** A RabbitMQ queue. One that exists is never changed. */
export interface RabbitMqSource extends AmqpConnection {
  type: 'rabbitmq';
  queue: string;
  /** Bound at each start. A string is a routing key on the exchange `events`. */
  bindings?: readonly (string | Binding)[];
  /** Whether to declare the queue, durable, if it is missing. By default it is if any other option describes it. */
  declare?: boolean;
  /** For a queue that is declared here. By default the broker's choice. */
  queueType?: 'classic' | 'quorum';
  /** For a queue that is declared here: only one consumer gets messages at a time, which keeps their order. */
  singleActiveConsumer?: boolean;
  /** Whether to serve sessions, on the queue `<queue>.sessions`. By default it does. */
  sessions?: boolean;
  /** `'nestjs'` takes a message's type and payload from a body of `{ pattern, data }`. */
  format?: 'plain' | 'nestjs';
}

/** Kafka topics, read in a consumer group. A new group starts at the earliest offset. */
export interface KafkaSource extends KafkaConnection {
  type: 'kafka';
  topics: string | readonly string[];
  groupId: string;
}

/** What a consumer's handler gets beside its message. */
export interface HandlerContext<Events extends EventMap = AnyEvents, Client = PoolClient>
  extends Transaction<Events, Client> {
  /** Aborted when the handler has timed out, or the consumer has stopped waiting for it. It can then commit nothing. */
  readonly signal: AbortSignal;
}

/** What a {@link Work} resolves to. It only tells TypeScript the type of your ORM's transaction. */
export interface WorkDone<Client> {
  readonly client: Client;
}

/** Claims a message and runs its handler in the transaction that it is given. */
export type Work = <Client extends object>(client: Client) => Promise<WorkDone<Client>>;

/** The options of {@link Outbox.consumer}. */
export interface ConsumerOptions<Events extends EventMap = AnyEvents, Client = PoolClient> {
  from: RabbitMqSource | KafkaSource;
  /**
   * Has your ORM open each handler's transaction, as in `(work) => db.transaction(work)`. The handler's `client` is
   * then the ORM's own. Write it above `handler`, so that TypeScript knows that type in time.
   */
  transaction?(work: Work): PromiseLike<WorkDone<Client>>;
  /**
   * Runs in a transaction, which commits when it resolves. If it throws, that is rolled back and the message is tried
   * again, or is dead at once if the error is a {@link PermanentError}.
   */
  handler(message: Message<Events>, context: HandlerContext<Events, NoInfer<Client>>): unknown;
  /** Where the handler's events go. By default this outbox's relay's sink, or else the default one on the same broker. */
  sink?: Sink<Events>;
  /** The other options of the relay that sends those events. */
  relay?: Omit<RelayOptions<Events>, 'sink' | 'logger'>;
  /** Finds a message's id, for producers that keep it elsewhere. If it finds none, the broker's counts. */
  messageId?(message: Message<Events>): string | number | bigint | null | undefined;
  /** How many handlers may run at once, each for another aggregate. By default half of the pool. */
  concurrency?: number;
  /** How many messages may be held unacknowledged. By default 250, or more for a high `concurrency`. */
  prefetch?: number;
  /** A handler that takes longer has failed. By default 30 seconds. */
  timeoutMs?: number;
  /** After this many failures a message is stored as a dead letter. By default 8. Outages do not count. */
  maxAttempts?: number;
  /** By default an aggregate's later messages are stored behind its dead letter. `'continue'` handles them. */
  onDead?: 'wait' | 'continue';
  /** By default each aggregate's messages are handled in order. */
  ordering?: 'aggregate' | 'none';
  /** The wait after a message's first failure, which doubles with each further one. By default 500. */
  retryDelayMs?: number;
  /** The longest wait between a message's attempts. By default 30 seconds. */
  maxRetryDelayMs?: number;
  /** Gets the consumer's warnings. By default the outbox's logger. */
  logger?: Logger;
}

const CONTROL_SUFFIX = '.sessions';

const bindingFields = object({
  exchange: withDefault(shortText, 'events'),
  routingKey: oneOrMany(text(255, { allowEmpty: true })),
});
const binding: Check<{ exchange: string; routingKey: string }[]> = (value, path) => {
  const { exchange, routingKey } = bindingFields(typeof value === 'string' ? { routingKey: value } : value, path);
  return routingKey.map((each) => ({ exchange, routingKey: each }));
};

const rabbitMqFields = object({
  type: oneOf('rabbitmq'),
  url: anything,
  tls: anything,
  queue: text(255 - CONTROL_SUFFIX.length),
  bindings: optional(oneOrMany(binding)),
  declare: optional(boolean),
  queueType: optional(oneOf('classic', 'quorum')),
  singleActiveConsumer: optional(boolean),
  sessions: withDefault(boolean, true),
  format: withDefault(oneOf('plain', 'nestjs'), 'plain'),
});

export function rabbitMqSource(value: unknown, path: string) {
  const { type, url, tls, queue, bindings, declare, queueType, singleActiveConsumer, sessions, format } =
    rabbitMqFields(value, path);
  const declared = declare ?? (bindings ?? queueType ?? singleActiveConsumer) !== undefined;
  return {
    type,
    format,
    name: queue,
    defaultSink: { type, url, tls, format },
    nodes: amqpNodes({ url, tls }, path),
    queue: {
      name: queue,
      declare: declared ? { queueType, singleActiveConsumer: singleActiveConsumer ?? false } : null,
    },
    controlQueue: sessions
      ? { name: queue + CONTROL_SUFFIX, declare: { queueType, singleActiveConsumer: false } }
      : null,
    bindings: bindings?.flat() ?? [],
  };
}

const topic: Check<string> = (value, path) =>
  typeof value === 'string' && /^[\w.-]{1,249}$/.test(value) ? value : expected("a Kafka topic's name", value, path);

const kafkaSourceFields = object(
  { type: oneOf('kafka'), ...kafkaFields, topics: oneOrMany(topic), groupId: shortText },
  { ...kafkaMisplaced, topic: 'It is called topics.', queue: 'From Kafka, give topics and groupId.' },
);

const KAFKA_DEFAULTS = {
  'auto.offset.reset': 'earliest',
  'auto.commit.interval.ms': '1000',
  // A consumer that was killed keeps its partitions for this long. Heartbeats do not depend on the event loop.
  'session.timeout.ms': '10000',
  'heartbeat.interval.ms': '1000',
  'partition.assignment.strategy': 'cooperative-sticky',
  // How soon a topic that was missing, or a new partition, is found.
  'topic.metadata.refresh.interval.ms': '5000',
  'queued.max.messages.kbytes': '16384',
  'fetch.queue.backoff.ms': '10',
};

function kafkaSource(value: unknown, path: string) {
  const { type, topics, groupId, ...connection } = kafkaSourceFields(value, path);
  if (topics.length === 0) throw new Misfit(`${path}.topics is empty: name at least one.`);
  const guarded: Guarded = {
    'group.id': [groupId, 'give it as groupId'],
    'enable.auto.offset.store': ['false', 'an offset may be stored only once its message is finished'],
    'enable.auto.commit': ['true', 'that is how the stored offsets reach the broker'],
    'isolation.level': ['read_committed', 'a record of an aborted transaction must have no effect'],
  };
  const { brokers, tls, sasl, config } = value as KafkaSource;
  const access = Object.entries(config ?? {}).filter(([name]) => /^(ssl|sasl|security|client)\./.test(name));
  return {
    type,
    name: groupId,
    defaultSink: { type, brokers, tls, sasl, config: Object.fromEntries(access) },
    topics,
    settings: kafkaSettings(connection, KAFKA_DEFAULTS, guarded, path),
  };
}

const relay: Check<object> = (value, path) =>
  isRecord(value) && value.sink === undefined
    ? value
    : expected('an object without sink, which goes beside it', value, path);

export const consumerOptions = object(
  {
    from: tagged({ rabbitmq: rabbitMqSource, kafka: kafkaSource }),
    transaction: optional(callback<(work: Work) => unknown>()),
    handler: callback<ConsumerOptions<AnyEvents, object>['handler']>(),
    sink: anything,
    relay: optional(relay),
    messageId: optional(callback<NonNullable<ConsumerOptions['messageId']>>()),
    concurrency: optional(integer(1, 10_000)),
    prefetch: optional(integer(1, 65_535)),
    timeoutMs: withDefault(integer(1, 2 ** 30), 30_000),
    ...ruleFields,
    maxAttempts: withDefault(ruleFields.maxAttempts, 8),
    logger: optional(logger),
  },
  Object.fromEntries(['url', 'queue', 'bindings', 'singleActiveConsumer'].map((name) => [name, 'It belongs in from.'])),
);
