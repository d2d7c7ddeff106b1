// Topics, records and offsets through kafkajs, which shares no code with the library.

import kafkajs from 'kafkajs';
import { defer, uniqueName } from './fixture.mjs';
import { TopicReader } from './kafka-reader.mjs';
import { until } from './until.mjs';

const RETRY = { initialRetryTime: 20, maxRetryTime: 500, retries: 60 };

/** The topics that it creates are deleted when the test ends, unless the broker goes with the test anyway. */
export async function openKafkaClient(t, brokers = process.env.TEST_KAFKA_BROKERS) {
  const kafka = new kafkajs.Kafka({
    brokers: brokers.split(','),
    logLevel: kafkajs.logLevel.NOTHING,
    connectionTimeout: 30_000,
    retry: RETRY,
  });
  const admin = kafka.admin();
  const producer = kafka.producer({ createPartitioner: kafkajs.Partitioners.DefaultPartitioner, idempotent: true });
  const created = [];
  defer(t, async () => {
    const isShared = brokers === process.env.TEST_KAFKA_BROKERS;
    if (isShared && created.length > 0) await admin.deleteTopics({ topics: created, timeout: 30_000 });
    await Promise.all([admin.disconnect(), producer.disconnect()]);
  });
  await admin.connect();

  /** For each partition, the offset that its next record will get. */
  async function ends(topic) {
    const partitions = await until(() => admin.fetchTopicOffsets(topic).catch(() => false), `the offsets of ${topic}`);
    return partitions.toSorted((a, b) => a.partition - b.partition).map(({ high }) => Number(high));
  }

  async function createTopic({ topic = uniqueName('topic'), partitions = 1, config = {} } = {}) {
    const topics = [{ topic, numPartitions: partitions, configEntries: entriesOf(config) }];
    await admin.createTopics({ topics, waitForLeaders: false, timeout: 30_000 });
    created.push(topic);
    await ends(topic);
    return topic;
  }

  function configureTopic(name, config) {
    const resources = [{ type: kafkajs.ConfigResourceTypes.TOPIC, name, configEntries: entriesOf(config) }];
    return admin.alterConfigs({ resources });
  }

  /** The broker learns of a rule a moment after it has confirmed it. */
  async function addRules(acl) {
    await admin.createAcls({ acl });
    for (const rule of acl) await until(async () => (await admin.describeAcls(rule)).resources.length > 0, 'an ACL');
  }

  /** For each partition, the offset that the group would go on from. */
  async function committed(groupId, topic) {
    // The coordinator of a broker that has just started may still be loading, which kafkajs does not wait for.
    const unlessRetriable = (error) => (error.retriable ? false : Promise.reject(error));
    const fetch = () => admin.fetchOffsets({ groupId, topics: [topic] }).catch(unlessRetriable);
    const [{ partitions }] = await until(fetch, `the offsets of ${groupId}`);
    return partitions.toSorted((a, b) => a.partition - b.partition).map(({ offset }) => Math.max(0, Number(offset)));
  }

  /** Reads a topic from its start. `settled` waits until that has reached what the topic holds now. */
  async function read(topic, onRecord) {
    const partitions = (await ends(topic)).length;
    const reader = new TopicReader({ address: brokers, logger: kafka.logger(), topic, partitions }, onRecord);
    const close = () => reader.close();
    defer(t, close);

    async function settled() {
      const last = await ends(topic);
      await until(() => last.every((end, partition) => reader.next[partition] >= end), `the end of ${topic}`);
    }
    return { close, settled, error: () => reader.error };
  }

  /** Resolves to all that a topic holds now. */
  async function readAll(topic) {
    const records = [];
    const reader = await read(topic, (record) => records.push(record));
    await reader.settled().finally(reader.close);
    return records;
  }

  async function send(topic, messages, options) {
    await producer.connect();
    await producer.send({ topic, messages, ...options });
  }

  return { brokers, admin, createTopic, configureTopic, addRules, ends, committed, read, readAll, send };
}

const entriesOf = (config) => Object.entries(config).map(([name, value]) => ({ name, value: String(value) }));

/** For `startKafka`. A topic or group is open to all until it has a rule, and then to those whom a rule allows. */
export const ACL_SETTINGS = {
  'authorizer.class.name': 'org.apache.kafka.metadata.authorizer.StandardAuthorizer',
  'allow.everyone.if.no.acl.found': true,
};

/** A rule for every user, such as `aclRule('DENY', 'WRITE', { topic })`. */
export function aclRule(permission, operation, { topic, group }) {
  return {
    resourceType: kafkajs.AclResourceTypes[topic ? 'TOPIC' : 'GROUP'],
    resourceName: topic ?? group,
    resourcePatternType: kafkajs.ResourcePatternTypes.LITERAL,
    principal: 'User:*',
    host: '*',
    operation: kafkajs.AclOperationTypes[operation],
    permissionType: kafkajs.AclPermissionTypes[permission],
  };
}

export const headersOf = ({ headers }) =>
  Object.fromEntries(Object.entries(headers).map(([name, value]) => [name, String(value)]));

export const idsOfRecords = (records) => records.map(({ headers }) => String(headers.id));
