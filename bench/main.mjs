import { readOptions, usage } from './harness/options.mjs';
import { formatComparison } from './harness/report.mjs';
import { runRounds } from './harness/rounds.mjs';
import { startTestbed } from './harness/testbed.mjs';
import { consumer, session } from './scenarios/consumer.mjs';
import { drain } from './scenarios/drain.mjs';
import { enqueue, enqueueMany } from './scenarios/enqueue.mjs';
import { failing } from './scenarios/failing.mjs';
import { latency, orms } from './scenarios/latency.mjs';
import { oneTransaction } from './scenarios/one-transaction.mjs';
import { outage } from './scenarios/outage.mjs';
import { actions, table } from './scenarios/table.mjs';

/** @type {Record<string, import('./harness/rounds.mjs').Scenario>} */
const scenarios = {
  drain,
  latency,
  orms,
  enqueue,
  'enqueue-many': enqueueMany,
  failing,
  table,
  actions,
  outage,
  'one-transaction': oneTransaction,
  consumer,
  session,
};

const options = readOptions(process.argv.slice(2), Object.keys(scenarios));

if (options.help) {
  console.log(usage(Object.keys(scenarios)));
} else {
  const testbed = await startTestbed(options.broker);
  try {
    console.log(`${await testbed.describe()}\nMedians of ${options.rounds} interleaved round(s)`);
    for (const name of options.scenarios) {
      const comparison = scenarios[name](testbed, options);
      console.log(`\n${formatComparison(comparison, await runRounds(comparison, options.rounds))}`);
    }
  } finally {
    await testbed.stop();
  }
}
