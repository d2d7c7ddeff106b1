import { describeSettings } from '../harness/options.mjs';
import { loadContender } from '../harness/plugins.mjs';
import { failingEvents, healthyEvents, interleavedEvents } from '../workload.mjs';
import { DRAIN_COLUMNS, fillBacklog, timeDrain } from './drain.mjs';

/** @import { Settings } from '../harness/options.mjs' */
/** @import { Scenario } from '../harness/rounds.mjs' */
/** @import { Trial } from '../harness/testbed.mjs' */
/** @import { Failures } from '../workload.mjs' */

const CONTENDER = 'ours';

/** @type {Scenario} */
export const failing = (testbed, { variants }) => ({
  title: `Draining beside failing aggregates: ${describeSettings(variants, ['backlog', 'aggregates'])}`,
  columns: DRAIN_COLUMNS,
  rows: variants.flatMap(({ label, settings }) =>
    casesFor(settings).map(({ name, failures }) => ({
      contender: CONTENDER,
      variant: `${name} ${label}`.trim(),
      trial: () => testbed.trial(settings, (trial) => measure(trial, settings, failures)),
    })),
  ),
});

/**
 * @param {Settings} settings
 * @returns {{ name: string, failures?: Failures }[]}
 */
function casesFor({ backlog, aggregates }) {
  const waiting = Math.ceil(backlog / 2);
  return [
    { name: 'no failures' },
    ...[false, true].flatMap((interleaved) => {
      const place = interleaved ? 'interleaved' : 'met before';
      return [
        { name: `${waiting} behind one, ${place}`, failures: { events: waiting, aggregates: 1, interleaved } },
        { name: `${aggregates} each failing, ${place}`, failures: { events: aggregates, aggregates, interleaved } },
      ];
    }),
  ];
}

/**
 * @param {Trial} trial
 * @param {Settings} settings
 * @param {Failures} [failures]
 */
async function measure(trial, settings, failures) {
  const contender = await loadContender(CONTENDER);
  await contender.install(trial.pool);

  if (failures && !failures.interleaved) {
    await fillBacklog(trial, contender, failingEvents(settings, failures), settings);
    const application = await trial.startApplication(CONTENDER, 'throughput');
    const { failed } = await application.call('drain');
    await application.kill();
    if (failed < failures.aggregates) throw new Error(`Met ${failed} of ${failures.aggregates} failing aggregates`);
  }

  const backlog = failures?.interleaved ? interleavedEvents(settings, failures) : healthyEvents(settings);
  await fillBacklog(trial, contender, backlog, settings);
  return timeDrain(trial, CONTENDER, settings);
}
