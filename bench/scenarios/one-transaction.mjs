import { describeSettings } from '../harness/options.mjs';
import { loadContender } from '../harness/plugins.mjs';
import { healthyEvents, inBatches } from '../workload.mjs';
import { DRAIN_COLUMNS, timeDrain } from './drain.mjs';

/** @import { Pool } from 'pg' */
/** @import { Settings } from '../harness/options.mjs' */
/** @import { Scenario } from '../harness/rounds.mjs' */
/** @import { Trial } from '../harness/testbed.mjs' */

const CONTENDERS = ['ours-wal', 'ours'];

/**
 * A reader of the WAL gets a transaction in one piece, so this shows whether its memory grows with that.
 * @type {Scenario}
 */
export const oneTransaction = (testbed, { contenders = CONTENDERS, variants }) => ({
  title: `Draining one transaction: ${describeSettings(variants, ['backlog', 'aggregates', 'payloadBytes'])}`,
  columns: DRAIN_COLUMNS,
  rows: variants.flatMap(({ label, settings }) =>
    contenders.map((contender) => ({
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
async function measure(trial, name, settings) {
  const contender = await loadContender(name);
  await contender.install(trial.pool);
  const client = await trial.pool.connect();
  try {
    const asPool = /** @type {Pool} */ (/** @type {unknown} */ (client));
    await client.query('BEGIN');
    for (const batch of inBatches(healthyEvents(settings), settings)) await contender.fill(asPool, batch);
    for (const statement of ['COMMIT', 'VACUUM ANALYZE', 'CHECKPOINT']) await client.query(statement);
  } finally {
    client.release();
  }
  return timeDrain(trial, name, settings);
}
