// Debezium's embedded engine with its outbox router, in a JVM beside the application. Only the JVM is charged.
//
// The JVM has its default heap, as in a first deployment. JAVA_TOOL_OPTIONS=-Xmx256m tries it with another.

import { execFile, spawn } from 'node:child_process';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { fillClassicColumns, insertEvent, insertEvents } from '../classic-table.mjs';
import { findJars, findJava } from '../harness/test-support.mjs';
import { createSlot, createStreamedTable } from '../streamed-table.mjs';
import { healthyEvents, inBatches } from '../workload.mjs';

/** @import { Contender, Context } from '../harness/plugins.mjs' */

const VERSION = '3.7.1';
const ARTIFACTS = [
  ...['api', 'embedded', 'connector-postgres'].map((name) => `io.debezium:debezium-${name}:${VERSION}.Final`),
  'com.rabbitmq:amqp-client:5.38.0',
  'org.slf4j:slf4j-api:2.0.17',
  'org.slf4j:slf4j-simple:2.0.17',
];
const SOURCE = fileURLToPath(new URL('debezium/Relay.java', import.meta.url));
const MOST_WARM_UP_EVENTS = 200_000;

/** @type {Contender} */
export default {
  ordered: true,
  limits: { relays: 1 },
  install: createStreamedTable,
  fill: fillClassicColumns,

  async open(context) {
    const tell = await startJvm(context);
    await warmUp(context, tell);
    /** @type {string[]} */
    let usage;
    return {
      enqueue: insertEvent,
      enqueueMany: insertEvents,
      async startRelay() {
        await tell('start');
        return async () => {
          usage = (await tell('stop')).split(' ');
        };
      },
      usage: () => ({ cpuUs: Number(usage[0]), peakMb: Number(usage[1]) / 1024 }),
    };
  },
};

/**
 * Resolves to the function that sends a command and awaits its answer. The JVM ends with this process.
 * @param {Context} context
 */
async function startJvm({ databaseUrl, sink }) {
  const [{ binDir }, jars] = await Promise.all([findJava(), findJars(`debezium-${VERSION}`, ARTIFACTS)]);
  // Compiled apart, so that the compiler's memory is not charged.
  const dir = await mkdtemp(join(tmpdir(), 'outbox-debezium-'));
  await promisify(execFile)(join(binDir, 'javac'), ['-proc:none', '-cp', jars, '-d', dir, SOURCE]).catch(
    async (error) => {
      await rm(dir, { recursive: true });
      throw error;
    },
  );

  const flags = ['-Dorg.slf4j.simpleLogger.defaultLogLevel=error', '-cp', `${dir}${delimiter}${jars}`];
  const args = [dir, databaseUrl, sink.url, String(sink.exchange ?? sink.topicPrefix)];
  const jvm = spawn(join(binDir, 'java'), [...flags, 'Relay', ...args], { stdio: ['pipe', 'pipe', 'inherit'] });
  const answers = createInterface(jvm.stdout)[Symbol.asyncIterator]();
  return async (/** @type {string} */ command) => {
    jvm.stdin.write(`${command}\n`);
    const { done, value } = await answers.next();
    if (done) throw new Error(`Debezium ended at "${command}"`);
    return value;
  };
}

/**
 * Relays a backlog from another table to another address, so that the timed part runs compiled code.
 * @param {Context} context
 * @param {(command: string) => Promise<string>} tell
 */
async function warmUp({ pool, settings, goal }, tell) {
  const backlog = Math.min(settings.backlog, MOST_WARM_UP_EVENTS);
  await pool.query('CREATE TABLE warm_up (LIKE outbox INCLUDING DEFAULTS)');
  await createSlot(pool, 'warm_up');
  for (const batch of inBatches(healthyEvents({ ...settings, backlog }), settings)) {
    await pool.query(
      `INSERT INTO warm_up (aggregate_type, aggregate_id, type, payload)
       SELECT 'WarmUp', "aggregateId", 'WarmUp', payload
       FROM json_to_recordset($1) AS event ("aggregateId" text, payload jsonb)`,
      [JSON.stringify(batch)],
    );
  }
  await tell(`warm ${backlog}`);
  await pool.query('DROP TABLE warm_up');
  await pool.query('CHECKPOINT');
  // With no backlog to keep, the slot need not read through the warm-up.
  if (goal === 'latency') await pool.query("SELECT pg_replication_slot_advance('outbox', pg_current_wal_lsn())");
}
