import { describeSettings } from '../harness/options.mjs';
import { loadContender } from '../harness/plugins.mjs';
import { quantile } from '../harness/statistics.mjs';

/** @import { Child } from '../harness/child.mjs' */
/** @import { Settings } from '../harness/options.mjs' */
/** @import { Scenario } from '../harness/rounds.mjs' */
/** @import { Trial } from '../harness/testbed.mjs' */

const CONTENDERS = ['ours', 'hand-batched', 'graphile-worker', 'pg-transactional-outbox'];
const WARM_UP_SECONDS = 2;

/** @type {Scenario} */
export const latency = (testbed, { contenders = CONTENDERS, variants }) => ({
  title: `From sending COMMIT to the consumer: ${describeSettings(variants, ['rate', 'seconds'])}`,
  columns: [
    { key: 'p50', heading: 'p50 ms', decimals: 2, compared: true },
    { key: 'p99', heading: 'p99 ms', decimals: 2, compared: true },
  ],
  rows: variants.flatMap(({ label, settings }) =>
    contenders
      // It has no database, so nothing to commit.
      .filter((contender) => contender !== 'ceiling')
      .map((contender) => ({
        contender,
        variant: label,
        trial: () => testbed.trial(settings, (trial) => measure(trial, contender, settings)),
      })),
  ),
});

/**
 * @param {Trial} trial
 * @param {string} name
 * @param {Settings} settings
 */
async function measure(trial, name, { rate, seconds }) {
  await (await loadContender(name)).install(trial.pool);
  /** @type {Child<typeof import('../processes/consumer.mjs')>} */
  const consumer = trial.startChild('consumer');
  const [application] = await Promise.all([
    trial.startApplication(name, 'latency'),
    consumer.call('listen', trial.destination.sink),
  ]);
  await application.call('startRelay');

  const count = rate * (WARM_UP_SECONDS + seconds);
  const committingAtMs = await application.call('writeSteadily', count);
  const arrivedAtMs = await consumer.call('collect', count);

  const latencies = arrivedAtMs.map((atMs, n) => atMs - committingAtMs[n]).slice(rate * WARM_UP_SECONDS);
  return { figures: { p50: quantile(latencies, 0.5), p99: quantile(latencies, 0.99) } };
}
