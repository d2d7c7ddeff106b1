import type { PoolClient } from 'pg';
import type { AnyEvents, EventMap } from '../event';
import type { Message } from '../message';
import { type RelayOptions, relayOptions, ruleFields, type Sink } from '../relay-options';
import {
  anything,
  type Check,
  callback,
  expected,
  integer,
  isRecord,
  Misfit,
  object,
  optional,
  tagged,
  withDefault,
} from '../shape';
import type { Transaction } from '../transaction';
import { type Logger, logger } from '../warnings';
import { type KafkaSource, kafkaSource } from './kafka-source';
import { type RabbitMqSource, rabbitMqSource } from './rabbitmq-source';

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
  relay?: Omit<RelayOptions<Events>, 'sink' | 'logger' | 'source'> & { source?: 'polling' | 'wal' };
  /** Finds a message's id, for producers that keep it elsewhere. If it finds none, the broker's counts. */
  messageId?(message: Message<Events>): string | number | bigint | null | undefined;
  /** How many handlers may run at once, each for another aggregate. By default half of the pool, and at most all. */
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

const relay: Check<object> = (value, path) => {
  if (!isRecord(value)) expected('an object', value, path);
  for (const name of ['sink', 'logger']) {
    if (value[name] !== undefined) throw new Misfit(`${path}.${name} belongs beside relay, in the consumer's options.`);
  }
  if (isRecord(value.source)) {
    throw new Misfit(`${path}.source must be 'polling' or 'wal': a handler's events are in the outbox table.`);
  }
  if ('intervalMs' in value) throw new Misfit(`${path}.intervalMs does not apply: the consumer wakes its own relay.`);
  // The relay checks them too, but as options of its own.
  relayOptions({ ...value, sink: { type: 'handler', publish() {} } }, path);
  return value;
};

export const consumerOptions = object(
  {
    from: tagged({ rabbitmq: rabbitMqSource, kafka: kafkaSource }),
    transaction: optional(callback<(work: Work) => unknown>()),
    handler: callback<ConsumerOptions<AnyEvents, object>['handler']>(),
    sink: optional(anything),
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
