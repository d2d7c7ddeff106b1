import { type Guarded, type KafkaConnection, kafkaFields, kafkaMisplaced, kafkaSettings } from '../connection/kafka';
import { Misfit, object, oneOf, withDefault } from '../shape';
import { addressTemplate } from './address';

/** Publishes to Kafka, with the topic, key and `id` header of Debezium's outbox router. */
export interface KafkaSink extends KafkaConnection {
  type: 'kafka';
  /** A template with any of `{type}`, `{aggregateType}` and `{aggregateId}`. By default `'outbox.event.{aggregateType}'`. */
  topic?: string;
  /** By default `'none'`, since not every client can read every codec. */
  compression?: 'none' | 'gzip' | 'snappy' | 'lz4' | 'zstd';
}

const GUARDED: Guarded = {
  acks: ['all', 'a record that not all replicas in sync have can be lost'],
  'enable.idempotence': ['true', "without it the producer's own retries repeat records"],
  partitioner: ['murmur2_random', "an aggregate must stay on the partition that Java's client picks"],
  'delivery.report.only.error': ['false', 'an event counts as delivered only when it is confirmed'],
  'transactional.id': [undefined, 'the relay commits no Kafka transactions'],
  'queue.buffering.max.messages': [undefined, 'the relay bounds what is in flight'],
  'queue.buffering.max.kbytes': [undefined, 'the relay bounds what is in flight'],
};

const DEFAULTS = {
  // The relay hands over whole batches, so waiting for more would only add latency.
  'linger.ms': '0',
  'message.timeout.ms': '15000',
  'socket.timeout.ms': '10000',
  // Whether a record is too large is for the topic to say.
  'message.max.bytes': '100000000',
  // How long a topic may be missing, for example while it is being created, before its events are put back.
  'topic.metadata.propagation.max.ms': '3000',
};

const fields = object(
  {
    type: oneOf('kafka'),
    ...kafkaFields,
    topic: withDefault(addressTemplate, 'outbox.event.{aggregateType}'),
    compression: withDefault(oneOf('none', 'gzip', 'snappy', 'lz4', 'zstd'), 'none'),
  },
  kafkaMisplaced,
);

export function kafkaSink(value: unknown, path: string) {
  const { type, topic, compression, ...connection } = fields(value, path);
  if (topic.length === 0 || topic.some((part) => typeof part === 'object' && /[^\w.-]/.test(part.text))) {
    throw new Misfit(`${path}.topic may have only letters, digits, dots, dashes and underscores around its {fields}.`);
  }
  const settings = kafkaSettings(connection, { ...DEFAULTS, 'compression.codec': compression }, GUARDED, path);
  if (Number(settings['message.timeout.ms']) === 0) {
    throw new Misfit(`${path}.config may not set message.timeout.ms to 0: every publish needs a deadline.`);
  }
  return { type, topic, settings };
}
