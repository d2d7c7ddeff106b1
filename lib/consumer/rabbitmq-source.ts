import { type AmqpConnection, amqpNodes } from '../connection/amqp';
import {
  anything,
  boolean,
  type Check,
  object,
  oneOf,
  oneOrMany,
  optional,
  shortText,
  text,
  withDefault,
} from '../shape';
import { bodyFormat, DEFAULT_EXCHANGE } from '../sinks/rabbitmq';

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

const CONTROL_SUFFIX = '.sessions';

const bindingFields = object({
  exchange: withDefault(shortText, DEFAULT_EXCHANGE),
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
  format: bodyFormat,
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
