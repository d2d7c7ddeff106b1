import { watchArrivals } from '../harness/arrivals.mjs';
import { auditDestination } from '../harness/audit.mjs';
import { describeSettings } from '../harness/options.mjs';
import { loadContender } from '../harness/plugins.mjs';
import { sum } from '../harness/statistics.mjs';
import { healthyEvents, inBatches } from '../workload.mjs';

/** @import { Settings } from '../harness/options.mjs' */
/** @import { Contender } from '../harness/plugins.mjs' */
/** @import { Column, Sample, Scenario } from '../harness/rounds.mjs' */
/** @import { Testbed, Trial } from '../harness/testbed.mjs' */
/** @import { StoredEvent } from '../workload.mjs' */

const CONTENDERS = ['ours', 'ceiling', 'hand-batched', 'graphile-worker', 'pg-transactional-outbox'];

/** @type {(keyof Settings)[]} */
const SHOWN = ['backlog', 'aggregates', 'payloadBytes'];

/** @type {Column[]} */
export const DRAIN_COLUMNS = [
  { key: 'rate', heading: 'events/s', compared: true },
  { key: 'cpuUs', heading: 'µs/event: relay', decimals: 1 },
  { key: 'databaseUs', heading: 'database', decimals: 1 },
  { key: 'brokerUs', heading: 'broker', decimals: 1 },
  { key: 'idleUs', heading: 'idle', decimals: 1 },
  { key: 'loop', heading: '% of event loop', decimals: 1 },
  { key: 'peakMb', heading: 'peak MB' },
  { key: 'addedMb', heading: 'added MB' },
];

/** @type {Scenario} */
export const drain = (testbed, { contenders = CONTENDERS, variants, broker }) => ({
  title: `Draining a backlog: ${describeSettings(variants, broker === 'rabbitmq' ? [...SHOWN, 'queue'] : SHOWN)}`,
  columns: DRAIN_COLUMNS,
  rows: variants.flatMap(({ label, settings }) =>
    contenders.map((contender) => ({
      contender,
      variant: label,
      trial: () => drainTrial(testbed, contender, settings),
    })),
  ),
});

/**
 * @param {Testbed} testbed
 * @param {string} name
 * @param {Settings} wanted
 */
async function drainTrial(testbed, name, wanted) {
  const contender = await loadContender(name);
  const limits = Object.entries(contender.limits ?? {}).filter(
    ([setting, most]) => wanted[/** @type {keyof Settings} */ (setting)] > most,
  );
  const settings = { ...wanted, ...Object.fromEntries(limits) };

  return testbed.trial(settings, async (trial) => {
    await contender.install(trial.pool);
    await fillBacklog(trial, contender, healthyEvents(settings), settings);
    const { figures, notes = [] } = await timeDrain(trial, name, settings);
    return { figures, notes: [...limits.map(([setting, most]) => `${setting} ${most}`), ...notes] };
  });
}

/**
 * @param {Trial} trial
 * @param {Contender} contender
 * @param {Iterable<StoredEvent>} events
 * @param {Settings} settings
 */
export async function fillBacklog({ pool }, contender, events, settings) {
  for (const batch of inBatches(events, settings)) await contender.fill(pool, batch);
  // Otherwise the server does these at some point in the timed part, for some contenders and not for others.
  await pool.query('VACUUM ANALYZE');
  await pool.query('CHECKPOINT');
}

/**
 * Times the broker's own count of messages, from the first to the last, and then checks the messages.
 * @param {Trial} trial
 * @param {string} name
 * @param {Settings} settings
 * @returns {Promise<Sample>}
 */
export async function timeDrain(trial, name, { backlog, relays, blockedMs, capSeconds }) {
  const applications = await Promise.all(
    Array.from({ length: relays }, () => trial.startApplication(name, 'throughput')),
  );
  if (blockedMs > 0) await Promise.all(applications.map((application) => application.call('blockEventLoop')));

  /** @type {ReturnType<Trial['profile']> | undefined} */
  let profile;
  async function depth() {
    const count = await trial.destination.depth();
    if (count > 0) profile ??= trial.profile();
    return count;
  }
  const [{ first, last }] = await Promise.all([
    watchArrivals(depth, backlog, capSeconds * 1000),
    ...applications.map((application) => application.call('startRelay')),
  ]);
  if (first === last || !profile) throw new Error('The backlog is too small to time');
  const [spent, timed] = [profile(), last.count - first.count];
  const usages = await Promise.all(applications.map((application) => application.call('stopRelay')));
  await Promise.all(applications.map((application) => application.kill()));

  const { ordered } = await loadContender(name);
  const { distinct, duplicated, reordered } = await auditDestination(trial);
  const capped = last.count < backlog;
  if (duplicated > 0) throw new Error(`${duplicated} events arrived twice, which the timing took for progress`);
  if (!capped && distinct !== backlog) throw new Error(`${distinct} events arrived, not ${backlog}`);
  if (ordered && reordered > 0) throw new Error(`${reordered} events were overtaken within their aggregate`);

  return {
    figures: {
      rate: (timed * 1000) / (last.atMs - first.atMs),
      // The spinning would swamp the figure.
      cpuUs: blockedMs > 0 ? undefined : sum(usages.map((usage) => usage.cpuUs)) / distinct,
      loop: blockedMs > 0 ? undefined : Math.max(...usages.map((usage) => usage.loop)) * 100,
      databaseUs: spent.database / timed,
      brokerUs: spent.broker / timed,
      idleUs: spent.idle / timed,
      peakMb: Math.max(...usages.map((usage) => usage.peakMb)),
      addedMb: Math.max(...usages.map((usage) => usage.addedMb)),
    },
    notes: [...(ordered ? [] : ['no order']), ...(capped ? [`stopped after ${capSeconds} s`] : [])],
  };
}
