import { describeSettings } from '../harness/options.mjs';
import { loadContender } from '../harness/plugins.mjs';
import { quantile } from '../harness/statistics.mjs';

/** @import { Child } from '../harness/child.mjs' */
/** @import { Settings } from '../harness/options.mjs' */
/** @import { Column, Scenario } from '../harness/rounds.mjs' */
/** @import { Trial } from '../harness/testbed.mjs' */

const PEERS = ['pg-transactional-outbox', 'graphile-worker'];
const CONTENDERS = ['ours', 'dual-write', ...PEERS, 'hand-batched'];
const LIBRARIES = [
  'postgres.js',
  'Drizzle on pg',
  'Kysely',
  'Knex',
  'Prisma',
  "TypeORM's EntityManager",
  'Sequelize',
  'MikroORM',
];
const WARM_UP_SECONDS = 2;

/** @type {Column[]} */
export const LATENCY_COLUMNS = [
  { key: 'p50', heading: 'p50 ms', decimals: 2, compared: true },
  { key: 'p99', heading: 'p99 ms', decimals: 2, compared: true },
];

/** @type {Scenario} */
export const latency = (testbed, { contenders = CONTENDERS, variants }) => ({
  title: `From sending COMMIT to the consumer: ${describeSettings(variants, ['rate', 'seconds'])}`,
  columns: LATENCY_COLUMNS,
  rows: variants.flatMap(({ label, settings }) =>
    contenders
      // It has no database, so nothing to commit.
      .filter((contender) => contender !== 'ceiling')
      .map((contender) => ({
        contender,
        variant: label,
        trial: () => testbed.trial(settings, (trial) => installAndTime(trial, contender, settings)),
      })),
  ),
});

/** @type {Scenario} */
export const orms = (testbed, { variants: [variant] }) => ({
  title: `From asking an ORM to commit to the consumer: ${describeSettings([variant], ['rate', 'seconds'])}`,
  columns: LATENCY_COLUMNS,
  rows: [...PEERS.map((name) => [name]), ...LIBRARIES.map((library) => ['ours', library])].map(([name, library]) => ({
    contender: `${name} through ${library ?? 'pg'}`,
    variant: '',
    trial: () => testbed.trial(variant.settings, (trial) => installAndTime(trial, name, variant.settings, { library })),
  })),
});

/** @type {typeof timeLatency} */
async function installAndTime(trial, name, settings, options) {
  await (await loadContender(name)).install(trial.pool);
  return timeLatency(trial, name, settings, options);
}

/**
 * @param {Trial} trial
 * @param {string} name
 * @param {Settings} settings
 * @param {{ library?: string, warmUpSeconds?: number }} [options]
 */
export async function timeLatency(trial, name, { rate, seconds }, { library, warmUpSeconds = WARM_UP_SECONDS } = {}) {
  /** @type {Child<typeof import('../processes/consumer.mjs')>} */
  const consumer = trial.startChild('consumer');
  const [application] = await Promise.all([
    trial.startApplication(name, 'latency'),
    consumer.call('listen', trial.destination.sink),
  ]);
  await application.call('startRelay');

  const count = rate * (warmUpSeconds + seconds);
  const committingAtMs = await application.call('writeSteadily', count, library);
  // A peer may miss an event that commits while it starts, so those of the warm-up are not waited for.
  const timed = [...committingAtMs.keys()].slice(rate * warmUpSeconds);
  const arrivedAtMs = await consumer.call('collect', timed);

  const latencies = timed.map((n, index) => arrivedAtMs[index] - committingAtMs[n]);
  const figures = { p50: quantile(latencies, 0.5), p99: quantile(latencies, 0.99) };
  if (name !== 'ours') return { figures };
  const [firstAtMs] = await consumer.call('collect', [0]);
  return { figures: { ...figures, first: firstAtMs - committingAtMs[0] } };
}
