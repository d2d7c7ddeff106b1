import assert from 'node:assert/strict';
import { test } from 'node:test';
import { runNode } from '../support/node-script.mjs';

test('in a chain of three services, each order has one effect in each database despite kills and duplicates', async (t) => {
  const env = { DATABASE_URL: process.env.TEST_DATABASE_URL, AMQP_URL: process.env.TEST_AMQP_URL };
  const { stdout } = await runNode(t, ['examples/chain/run.mjs', '--orders=500', '--kills=2', '--seed=test'], env);
  const figures =
    '2 kills, 500 effects, 500 events, [1-9]\\d* events sent twice, 0 lost, 0 repeated, 0 phantom, 0 stuck';
  for (const service of ['orders', 'payments', 'shipping']) {
    assert.match(stdout, new RegExp(`^${service}: ${figures}$`, 'm'));
  }
});
