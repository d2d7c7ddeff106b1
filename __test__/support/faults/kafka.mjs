// Kafka in the fault suite: a node of its own, a reader that outlives its crashes, and the fault that only it has.

import { defer } from '../fixture.mjs';
import { ACL_SETTINGS, aclRule, openKafkaClient } from '../kafka-client.mjs';
import { startKafka } from '../servers/kafka.mjs';

const TOPIC = 'events';

// A relay must give a silent link up before the suite goes on, which by default takes 15 seconds.
const IMPATIENT = { 'message.timeout.ms': 5_000, 'socket.timeout.ms': 4_000 };

const NO_WRITING = aclRule('DENY', 'WRITE', { topic: TOPIC });

export async function openKafka(t) {
  // After a kill the node may register again only once its old session has run out.
  const server = await startKafka({ config: { ...ACL_SETTINGS, 'broker.session.timeout.ms': 3_000 } });
  defer(t, () => server.stop());
  const { admin, addRules, createTopic, read } = await openKafkaClient(t, server.brokers);
  await createTopic({ topic: TOPIC, partitions: 4 });
  await addRules([aclRule('ALLOW', 'ALL', { topic: TOPIC })]);
  const receipts = [];
  const reader = await read(TOPIC, ({ headers }) => receipts.push(String(headers.id)));

  const faults = {
    // The broker refuses records in the middle of an idempotent producer's sequence.
    async 'topic forbidden'({ watch, linger }) {
      const noticed = await watch(['TOPIC_UNAVAILABLE', 'FAILING']);
      await addRules([NO_WRITING]);
      await noticed();
      await linger();
      await admin.deleteAcls({ filters: [NO_WRITING] });
    },
  };

  return {
    url: `kafka://${server.brokers}`,
    sinkAt: (url) => ({ type: 'kafka', brokers: new URL(url).host, topic: TOPIC, config: IMPATIENT }),
    receipts,
    settled: reader.settled,
    readError: reader.error,
    kill: server.kill,
    start: server.start,
    faults,
  };
}
