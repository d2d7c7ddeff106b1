import { watchArrivals } from '../harness/arrivals.mjs';
import { describeSettings } from '../harness/options.mjs';
import { loadReceiver, PREFETCH } from '../processes/receiver.mjs';

/** @import { Child } from '../harness/child.mjs' */
/** @import { Settings } from '../harness/options.mjs' */
/** @import { Sample, Scenario } from '../harness/rounds.mjs' */
/** @import { Testbed, Trial } from '../harness/testbed.mjs' */
/** @import { Addresses } from '../processes/receiver.mjs' */

/**
 * @typedef {object} Stage
 * @property {Addresses} addresses
 * @property {() => Promise<number>} replies How many events have reached the reply queue.
 * @property {() => Child<Omit<typeof import('../processes/receiver.mjs'), 'PREFETCH'>>} startProcess
 */

/** The queue of `brokers/rabbitmq.mjs`. */
const QUEUE = 'events';
const REPLY_QUEUE = 'replies';

/**
 * `--writers` is the number of handlers that run at once.
 * @type {Scenario}
 */
export const consumer = (testbed, { variants }) => ({
  title: `Consuming a filled queue, prefetch ${PREFETCH}: ${describeSettings(variants, ['backlog', 'writers'])}`,
  columns: [
    { key: 'rate', heading: 'messages/s', compared: true },
    { key: 'cpu', heading: 'µs/message: consumer' },
    { key: 'database', heading: 'database' },
    { key: 'broker', heading: 'broker' },
  ],
  rows: variants.flatMap(({ label, settings }) =>
    [false, true].flatMap((emits) =>
      ['ours', 'hand-written'].map((name) => ({
        contender: name,
        variant: `${emits ? 'INSERT and event' : 'INSERT'} ${label}`.trim(),
        trial: () => onStage(testbed, name, settings, (stage, trial) => consume(stage, trial, name, emits, settings)),
      })),
    ),
  ),
});

/** @type {Scenario} */
export const session = (testbed, { variants }) => ({
  title: `One row and one event a transaction: ${describeSettings(variants, ['writers', 'seconds'])}`,
  columns: [
    { key: 'rate', heading: 'commits/s', compared: true },
    { key: 'behind', heading: 'undelivered at the end' },
  ],
  rows: variants.flatMap(({ label, settings }) =>
    /** @type {const} */ (['transaction', 'session']).map((way) => ({
      contender: way === 'session' ? 'session.run and a consumer' : 'transaction and a relay',
      variant: label,
      trial: () => onStage(testbed, 'ours', settings, (stage) => write(stage, way, settings)),
    })),
  ),
});

/**
 * @param {Stage} stage
 * @param {Trial} trial
 * @param {string} name
 * @param {boolean} emits
 * @param {Settings} settings
 * @returns {Promise<Sample>}
 */
async function consume({ addresses, replies, startProcess }, trial, name, emits, settings) {
  const { pool, destination, startApplication } = trial;
  const feeder = await startApplication('ceiling', 'throughput');
  await feeder.call('startRelay');
  await feeder.call('stopRelay');
  await feeder.kill();
  await watchArrivals(destination.depth, settings.backlog);

  const profile = trial.profile();
  const { handled, perSecond, cpuUs } = await startProcess().call('consume', name, emits, addresses, settings);
  const { database, broker } = profile();

  const { rows } = await pool.query('SELECT count(*)::int AS effects, count(DISTINCT id)::int AS ids FROM effects');
  const found = { ...rows[0], ...(emits && { events: await replies() }) };
  if (Object.values(found).some((count) => count !== handled)) {
    throw new Error(`${handled} messages were handled, but left ${JSON.stringify(found)}`);
  }
  const notes = handled < settings.backlog ? [`cut short after ${settings.capSeconds} s`] : [];
  return { figures: { rate: perSecond, cpu: cpuUs, database: database / handled, broker: broker / handled }, notes };
}

/**
 * @param {Stage} stage
 * @param {'session' | 'transaction'} way
 * @param {Settings} settings
 * @returns {Promise<Sample>}
 */
async function write({ addresses, replies, startProcess }, way, settings) {
  if (way === 'session') await startProcess().call('serveSessions', addresses, settings);
  const { perSecond, total } = await startProcess().call('write', way, addresses, settings);
  const behind = total - (await replies());
  await watchArrivals(replies, total);
  return { figures: { rate: perSecond, behind } };
}

/**
 * A trial with a receiver's tables, and a second queue for the events that it sends.
 * @param {Testbed} testbed
 * @param {string} name
 * @param {Settings} settings
 * @param {(stage: Stage, trial: Trial) => Promise<Sample>} measure
 */
function onStage(testbed, name, settings, measure) {
  return testbed.trial(settings, async (trial) => {
    const { pool, destination, startChild } = trial;
    const { type, url } = destination.sink;
    if (type !== 'rabbitmq' || settings.delayMs > 0) throw new Error('This scenario needs RabbitMQ, with no delay');
    await (await loadReceiver(name)).install(pool);
    await pool.query('CREATE TABLE effects (id text NOT NULL, n integer NOT NULL)');
    await pool.query('CHECKPOINT');

    const model = await (await import('amqplib')).connect(url, { noDelay: true });
    const channel = await model.createChannel();
    await channel.assertQueue(REPLY_QUEUE, { arguments: { 'x-queue-type': settings.queue } });
    const databaseUrl = /** @type {string} */ (pool.options.connectionString);
    /** @type {Child<any>[]} */
    const children = [];
    /** @type {Stage} */
    const stage = {
      addresses: { databaseUrl, url, queue: QUEUE, replyQueue: REPLY_QUEUE },
      replies: async () => (await channel.checkQueue(REPLY_QUEUE)).messageCount,
      startProcess: () => children[children.push(startChild('receiver')) - 1],
    };
    try {
      return await measure(stage, trial);
    } finally {
      await Promise.all(children.map((child) => child.kill()));
      for (const queue of [REPLY_QUEUE, `${QUEUE}.sessions`]) await channel.deleteQueue(queue);
      await model.close();
    }
  });
}
