import { watchArrivals } from '../harness/arrivals.mjs';
import { describeSettings } from '../harness/options.mjs';
import { loadContender } from '../harness/plugins.mjs';

/** @import { Settings } from '../harness/options.mjs' */
/** @import { Scenario } from '../harness/rounds.mjs' */
/** @import { Testbed } from '../harness/testbed.mjs' */

/**
 * @typedef {object} Writer
 * @property {string} label
 * @property {string} contender
 * @property {'writeSingly' | 'writeBatches'} method
 * @property {boolean} [withRelay]
 */

// Its enqueue is a plain INSERT into the classic table.
const BASELINE = 'hand-batched';
const WARM_UP_MS = 1000;

/** @type {Scenario} */
export const enqueue = (testbed, { contenders = ['ours'], variants }) => {
  const method = 'writeSingly';
  return {
    title: `Enqueueing one event a transaction: ${describeSettings(variants, ['writers', 'seconds'])}`,
    columns: [
      { key: 'rate', heading: 'commits/s', compared: true },
      { key: 'behind', heading: 'undelivered at the end' },
    ],
    rows: rowsFor(testbed, variants, [
      { label: 'bare INSERT', contender: BASELINE, method },
      ...contenders.flatMap(
        (contender) =>
          /** @type {Writer[]} */ ([
            { label: contender, contender, method },
            { label: `${contender}, relaying`, contender, method, withRelay: true },
          ]),
      ),
    ]),
  };
};

/** @type {Scenario} */
export const enqueueMany = (testbed, { contenders = ['ours'], variants }) => {
  const method = 'writeBatches';
  return {
    title: `Enqueueing many events at once: ${describeSettings(variants, ['batch', 'seconds'])}`,
    columns: [{ key: 'rate', heading: 'events/s', compared: true }],
    rows: rowsFor(testbed, variants, [
      { label: 'multi-row INSERT', contender: BASELINE, method },
      ...contenders.map((contender) => /** @type {Writer} */ ({ label: contender, contender, method })),
    ]),
  };
};

/**
 * @param {Testbed} testbed
 * @param {import('../harness/options.mjs').Variant[]} variants
 * @param {Writer[]} writers
 */
function rowsFor(testbed, variants, writers) {
  return variants.flatMap(({ label, settings }) =>
    writers.map((writer) => ({
      contender: writer.label,
      variant: label,
      trial: () => measure(testbed, writer, settings),
    })),
  );
}

/**
 * @param {Testbed} testbed
 * @param {Writer} writer
 * @param {Settings} settings
 */
function measure(testbed, { contender, method, withRelay }, settings) {
  return testbed.trial(settings, async ({ pool, destination, startApplication }) => {
    await (await loadContender(contender)).install(pool);
    await pool.query('CHECKPOINT');
    const application = await startApplication(contender, 'throughput');
    if (withRelay) await application.call('startRelay');

    await application.call(method, WARM_UP_MS);
    const { perSecond, total } = await application.call(method, settings.seconds * 1000);
    if (!withRelay) return { figures: { rate: perSecond } };

    // A relay that falls behind leaves the writers more of the machine, so the rate means little without this.
    const behind = total - (await destination.depth());
    await watchArrivals(destination.depth, total);
    return { figures: { rate: perSecond, behind } };
  });
}
