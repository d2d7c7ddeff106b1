// The fault suite at length, on servers of its own.
//
//   node __test__/soak.mjs [--events=1000000] [--faults=100] [--seed=<any>] [--source=polling] [--sink=rabbitmq]

import { randomInt } from 'node:crypto';
import { parseArgs } from 'node:util';
import { brokers } from './support/faults/brokers.mjs';
import { runFaultSuite } from './support/faults/suite.mjs';
import { checkHistory } from './support/history.mjs';
import { sources } from './support/sources.mjs';

/** An allocator's ups and downs stay below this; a leak of 100 bytes an event, in the default run, does not. */
const FLAT_GROWTH_MB = 12;

const { values: flags } = parseArgs({
  options: {
    events: { type: 'string', default: '1000000' },
    faults: { type: 'string', default: '100' },
    seed: { type: 'string', default: String(randomInt(1e9)) },
    source: { type: 'string', default: sources[0].name },
    sink: { type: 'string', default: brokers[0].name },
  },
});

function count(flag) {
  const value = Number(flags[flag]);
  if (!Number.isSafeInteger(value) || value < 1) throw new Error(`--${flag} takes a whole number above 0`);
  return value;
}

function choose(flag, choices) {
  const chosen = choices.find(({ name }) => name.toLowerCase() === flags[flag].toLowerCase());
  if (!chosen) throw new Error(`--${flag} takes one of: ${choices.map(({ name }) => name).join(', ')}`);
  return chosen;
}

/** The median of one quarter of the samples. */
function quarterMb(samples, quarter) {
  const part = samples.slice((samples.length * (quarter - 1)) / 4, (samples.length * quarter) / 4);
  return Math.round(part.sort((a, b) => a - b)[part.length >> 1] / 2 ** 20);
}

function report({ events, receipts, fired, warnings, memory }) {
  const history = checkHistory(events, receipts);
  const tally = (outcome) => events.filter((event) => event.outcome === outcome).length;
  const quarters = [1, 2, 3, 4].map((quarter) => quarterMb(memory, quarter));
  // The first quarter is the warm-up.
  const flat = quarters[3] - quarters[1] <= FLAT_GROWTH_MB;
  const bugs = warnings.filter(({ code }) => code === 'INTERNAL');
  const rows = [
    ['committed', tally('committed')],
    ['rolled back', tally('rolledBack')],
    ['outcome unknown', tally('unknown')],
    ...Object.entries(history).map(([name, ids]) => [name, ids.length]),
    ['faults', memory.length],
    ...Object.entries(fired).map(([kind, times]) => [`  ${kind}`, times]),
    ['internal errors', bugs.length],
    ['memory', `${flat ? 'flat' : 'GROWING'}: ${quarters.join(', ')} MB by quarter, in the relay that is never killed`],
    ['took', `${Math.round(process.uptime())} s`],
  ];
  console.log(`\n${rows.map(([name, value]) => `${name.padEnd(24)}${value}`).join('\n')}`);

  const violations = ['lost', 'phantom', 'reordered'].filter((name) => history[name].length > 0);
  for (const name of violations) console.log(`${name}, such as: ${history[name].slice(0, 5).join(', ')}`);
  for (const { message } of bugs) console.log(message);
  return flat && violations.length === 0 && bugs.length === 0;
}

const [source, broker] = [choose('source', sources), choose('sink', brokers)];
const options = { source, broker, seed: flags.seed, events: count('events'), faults: count('faults') };
console.log(`Soaking ${source.name} to ${broker.name}, with --seed=${flags.seed}`);

// A run that throws ends the process, and the reaper then clears its servers and relays away.
const cleanups = [];
const context = { after: (cleanup) => cleanups.push(cleanup) };
const passed = report(await runFaultSuite(context, { ...options, overlap: true, log: console.log }));
for (const cleanup of cleanups) await cleanup();
console.log(passed ? 'PASSED' : 'FAILED');
process.exitCode = passed ? 0 : 1;
