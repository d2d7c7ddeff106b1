// The drain rate on a table that is not fresh, and the operator's bulk actions.

import { createRequire } from 'node:module';
import { nowMs } from '../harness/clock.mjs';
import { describeSettings } from '../harness/options.mjs';
import { loadContender } from '../harness/plugins.mjs';
import { healthyEvents, inBatches } from '../workload.mjs';
import { DRAIN_COLUMNS, fillBacklog, timeDrain } from './drain.mjs';
import { LATENCY_COLUMNS, timeLatency } from './latency.mjs';

/** @import { Settings } from '../harness/options.mjs' */
/** @import { Sample, Scenario } from '../harness/rounds.mjs' */
/** @import { Trial } from '../harness/testbed.mjs' */

/** @type {typeof import('../../index.js')} */
const { createOutbox } = createRequire(import.meta.url)('../..');

const CONTENDER = 'ours';

/** @type {Record<string, (trial: Trial, settings: Settings) => Promise<Sample>>} */
const CONDITIONS = {
  'a fresh table': (trial, settings) => thenLatency(fillAndDrain(trial, settings), trial, settings),
  'a tenth of the backlog': (trial, settings) => fillAndDrain(trial, { ...settings, backlog: settings.backlog / 10 }),
  async 'beside delivered rows'(trial, settings) {
    await insertDelivered(trial, settings.delivered);
    return fillAndDrain(trial, settings);
  },
  async 'statistics of an empty table'(trial, settings) {
    const contender = await loadContender(CONTENDER);
    await trial.pool.query('ALTER TABLE outbox SET (autovacuum_enabled = off); ANALYZE outbox');
    for (const batch of inBatches(healthyEvents(settings), settings)) await contender.fill(trial.pool, batch);
    await trial.pool.query('CHECKPOINT');
    return timeDrain(trial, CONTENDER, settings);
  },
  async 'an old snapshot'(trial, settings) {
    await fillBacklog(trial, await loadContender(CONTENDER), healthyEvents(settings), settings);
    const reader = await trial.pool.connect();
    await reader.query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM outbox LIMIT 1');
    return thenLatency(timeDrain(trial, CONTENDER, settings), trial, settings).finally(() => reader.release(true));
  },
};

/** @type {Scenario} */
export const table = (testbed, { variants: [{ settings }] }) => ({
  title: `Draining from a table in some condition: ${describeSettings([{ label: '', settings }], ['backlog', 'delivered'])}`,
  columns: [...DRAIN_COLUMNS, { key: 'first', heading: 'first event ms' }, ...LATENCY_COLUMNS],
  rows: Object.entries(CONDITIONS).map(([variant, measure]) => ({
    contender: CONTENDER,
    variant,
    trial: () => testbed.trial(settings, (trial) => install(trial).then(() => measure(trial, settings))),
  })),
});

/** @type {Scenario} */
export const actions = (testbed, { variants: [{ settings }] }) => ({
  title: `Acting on delivered events: ${describeSettings([{ label: '', settings }], ['backlog'])}`,
  columns: [{ key: 'rate', heading: 'events/s' }],
  rows: ['replay', 'prune'].map((action) => ({
    contender: action,
    variant: '',
    trial: () =>
      testbed.trial(settings, async (trial) => {
        await install(trial);
        await insertDelivered(trial, settings.backlog);
        const [outbox, startMs] = [createOutbox({ pool: trial.pool }), nowMs()];
        const count = await (action === 'replay' ? outbox.replay({ type: 'Old' }) : outbox.prune({ olderThanMs: 0 }));
        const rate = (count * 1000) / (nowMs() - startMs);
        await outbox.close();
        return { figures: { rate } };
      }),
  })),
});

/** @param {Trial} trial */
const install = async ({ pool }) => (await loadContender(CONTENDER)).install(pool);

/**
 * @param {Trial} trial
 * @param {Settings} settings
 */
async function fillAndDrain(trial, settings) {
  await fillBacklog(trial, await loadContender(CONTENDER), healthyEvents(settings), settings);
  return timeDrain(trial, CONTENDER, settings);
}

/**
 * Adds the latency that a new relay has on the table that the drain has left: of its first event, which waits for its
 * first scan, and of those from its fourth second on, which meet its first sweep.
 * @param {Promise<Sample>} draining
 * @param {Trial} trial
 * @param {Settings} settings
 */
async function thenLatency(draining, trial, settings) {
  const { figures, notes = [] } = await draining;
  // Otherwise the backlog's events would be taken for the new ones.
  if (notes.length > 0 || trial.destination.sink.type !== 'rabbitmq') return { figures, notes };
  const latency = await timeLatency(trial, CONTENDER, settings, { warmUpSeconds: 4 });
  return { figures: { ...figures, ...latency.figures }, notes };
}

/**
 * @param {Trial} trial
 * @param {number} count
 */
const insertDelivered = ({ pool }, count) =>
  pool.query(
    `INSERT INTO outbox (id, aggregate_type, aggregate_id, type, payload, processed_at)
     SELECT ('00000000-0000-6000-8000-' || lpad(to_hex(n), 12, '0'))::uuid, 'Order', 'order-' || n % 10000, 'Old',
       jsonb_build_object('n', n), now() - interval '1 hour' + n * interval '1 microsecond'
     FROM generate_series(1, $1) AS n`,
    [count],
  );
