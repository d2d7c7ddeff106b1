import assert from 'node:assert/strict';
import { test } from 'node:test';
import { brokers } from '../support/faults/brokers.mjs';
import { sources } from '../support/faults/sources.mjs';
import { runFaultSuite } from '../support/faults/suite.mjs';
import { assertHistory } from '../support/history.mjs';

const seed = process.env.TEST_SEED ?? '1';

for (const source of sources) {
  for (const broker of brokers) {
    test(`${source.name} to ${broker.name}: no event is lost, invented or reordered by any fault`, async (t) => {
      const extra = ['broker killed', 'broker killed'];
      const log = (line) => t.diagnostic(line);
      const run = await runFaultSuite(t, { source, broker, seed, events: 20_000, extra, log });

      const { duplicated } = assertHistory(run.events, run.receipts, { allowDuplicates: true });
      log(`seed ${seed}: ${duplicated.length} duplicates`);
      for (const [kind, count] of Object.entries(run.fired)) assert(count > 0, `${kind} never fired`);
      assert.equal(run.fired['broker killed'], 3);
      const outcomes = new Set(run.events.map(({ outcome }) => outcome));
      assert.deepEqual(outcomes, new Set(['committed', 'rolledBack', 'unknown']));
      const unexpected = run.warnings.filter(({ code }) => ['INTERNAL', 'EVENT_DEAD', 'DATABASE_ERROR'].includes(code));
      assert.deepEqual(unexpected, []);
    });
  }
}
