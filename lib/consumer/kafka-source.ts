import { type Guarded, type KafkaConnection, kafkaFields, kafkaMisplaced, kafkaSettings } from '../connection/kafka';
import { type Check, expected, Misfit, object, oneOf, oneOrMany, shortText } from '../shape';

/** Kafka topics, read in a consumer group. A new group starts at the earliest offset. */
export interface KafkaSource extends KafkaConnection {
  type: 'kafka';
  topics: string | readonly string[];
  groupId: string;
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
  // How soon a topic that was missing, or a new partition, is found.
  'topic.metadata.refresh.interval.ms': '5000',
  'queued.max.messages.kbytes': '16384',
  'fetch.queue.backoff.ms': '10',
};

/** Under `group.protocol: 'consumer'` the broker decides these, and librdkafka refuses them. */
const CLASSIC_GROUP_DEFAULTS = {
  // A consumer that was killed keeps its partitions for this long. Heartbeats do not depend on the event loop.
  'session.timeout.ms': '10000',
  'heartbeat.interval.ms': '1000',
  'partition.assignment.strategy': 'cooperative-sticky',
};

export function kafkaSource(value: unknown, path: string) {
  const { type, topics, groupId, ...connection } = kafkaSourceFields(value, path);
  if (topics.length === 0) throw new Misfit(`${path}.topics is empty: name at least one.`);
  const guarded: Guarded = {
    'group.id': [groupId, 'give it as groupId'],
    'enable.auto.offset.store': ['false', 'an offset may be stored only once its message is finished'],
    'enable.auto.commit': ['true', 'that is how the stored offsets reach the broker'],
    'isolation.level': ['read_committed', 'a record of an aborted transaction must have no effect'],
  };
  const { brokers, tls, sasl, config } = value as KafkaSource;
  const access = Object.entries(config ?? {}).filter(([name]) => /^(enable\.)?(ssl|sasl|security|client)\./.test(name));
  const isClassic = connection.config?.['group.protocol']?.toLowerCase() !== 'consumer';
  return {
    type,
    name: groupId,
    defaultSink: { type, brokers, tls, sasl, config: Object.fromEntries(access) },
    topics: [...new Set(topics)],
    settings: kafkaSettings(connection, { ...KAFKA_DEFAULTS, ...(isClassic && CLASSIC_GROUP_DEFAULTS) }, guarded, path),
  };
}
