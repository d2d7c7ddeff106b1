import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { brokers } from '../support/faults/brokers.mjs';
import { relayFaults } from '../support/faults/catalogue.mjs';
import { runFaultSuite } from '../support/faults/suite.mjs';
import { assertHistory } from '../support/history.mjs';
import { sources } from '../support/sources.mjs';

const seed = process.env.TEST_SEED ?? '1';

/**
 * The first source meets every fault on every broker. The others deal the faults of a relay out among the brokers, so
 * that each still strikes every source. The soak runs any pair in full.
 */
function scheduleOf(sourceIndex, brokerIndex) {
  if (sourceIndex === 0) return { events: 20_000, extra: ['broker killed', 'broker killed'] };
  const omit = Object.keys(relayFaults).filter((_, n) => (n + sourceIndex) % brokers.length !== brokerIndex);
  return { events: 5_000, extra: [], omit };
}

// A pair mostly waits for a time-out or for a server to start.
describe('faults', { concurrency: 4 }, () => {
  for (const [sourceIndex, source] of sources.entries()) {
    for (const [brokerIndex, broker] of brokers.entries()) {
      test(`${source.name} to ${broker.name}: no event is lost, invented or reordered by any fault`, async (t) => {
        const schedule = scheduleOf(sourceIndex, brokerIndex);
        const log = (line) => t.diagnostic(line);
        const run = await runFaultSuite(t, { source, broker, seed, ...schedule, log });

        const { duplicated } = assertHistory(run.events, run.receipts, { allowDuplicates: true });
        log(`seed ${seed}: ${duplicated.length} duplicates`);
        for (const [kind, count] of Object.entries(run.fired)) assert(count > 0, `${kind} never fired`);
        assert.equal(run.fired['broker killed'], 1 + schedule.extra.length);
        const outcomes = new Set(run.events.map(({ outcome }) => outcome));
        assert.deepEqual(outcomes, new Set(['committed', 'rolledBack', 'unknown']));
        const unexpected = ['INTERNAL', 'EVENT_DEAD', 'DATABASE_ERROR', 'SLOT_LOST'];
        assert.deepEqual(
          run.warnings.filter(({ code }) => unexpected.includes(code)),
          [],
        );
      });
    }
  }
});
