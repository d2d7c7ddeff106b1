import assert from 'node:assert/strict';
import { test } from 'node:test';
import { runNode } from '../support/node-script.mjs';
import { tempFile } from './scenario.mjs';

test("no setting of a developer's own reaches the tests", async (t) => {
  const names = ['DATABASE_URL', 'PGHOST', 'AMQP_URL', 'KAFKA_BROKERS', 'OUTBOX_CONFIG'];
  const probe = `console.log('seen:', Object.keys(process.env).filter((name) => process.env[name] === 'ambient'));`;
  const env = { ...Object.fromEntries(names.map((name) => [name, 'ambient'])), NODE_TEST_CONTEXT: undefined };
  const { stdout } = await runNode(t, ['__test__/support/run.mjs', tempFile(t, 'probe.mjs', probe)], env);
  assert.match(stdout, /seen: \[\]/);
});
