import { type AmqpConnection, amqpNodes } from '../connection/amqp';
import { anything, type Check, object, oneOf, oneOrMany, shortText, text, withDefault } from '../shape';
import { addressTemplate } from './address';

/** Publishes to RabbitMQ: persistent, mandatory and confirmed. */
export interface RabbitMqSink extends AmqpConnection {
  type: 'rabbitmq';
  /** By default `'events'`. A missing one is declared as a durable topic exchange; `''` is the default exchange. */
  exchange?: string;
  /** A template with any of `{type}`, `{aggregateType}` and `{aggregateId}`. By default `'{type}'`. */
  routingKey?: string;
  /**
   * What becomes of an event that no queue is bound for. By default, `'retry'`, it waits for one.
   * `'drop'` counts it as delivered, and `{ drop: [types] }` does so for those types alone.
   */
  unroutable?: 'retry' | 'drop' | { drop: readonly string[] };
  /** `'nestjs'` sends `{ pattern: type, data: payload }`, which NestJS's transport needs. By default the body is the payload. */
  format?: 'plain' | 'nestjs';
}

export const DEFAULT_EXCHANGE = 'events';
export const bodyFormat = withDefault(oneOf('plain', 'nestjs'), 'plain');

const dropList = object({ drop: oneOrMany(shortText) });
const unroutable: Check<'retry' | 'drop' | { dropTypes: string[] }> = (value, path) =>
  typeof value === 'string' ? oneOf('retry', 'drop')(value, path) : { dropTypes: dropList(value, path).drop };

const fields = object({
  type: oneOf('rabbitmq'),
  url: anything,
  tls: anything,
  exchange: withDefault(text(255, { allowEmpty: true }), DEFAULT_EXCHANGE),
  routingKey: withDefault(addressTemplate, '{type}'),
  unroutable: withDefault(unroutable, 'retry'),
  format: bodyFormat,
});

export function rabbitMqSink(value: unknown, path: string) {
  const { url, tls, ...sink } = fields(value, path);
  return { ...sink, nodes: amqpNodes({ url, tls }, path) };
}
