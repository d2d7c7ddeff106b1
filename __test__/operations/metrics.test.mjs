import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { defer, openOutbox } from '../support/fixture.mjs';
import { startProxy } from '../support/proxy.mjs';
import { scriptedSink, spread } from '../support/scripted.mjs';
import { findServer } from '../support/servers/install.mjs';
import { until } from '../support/until.mjs';
import { deadLetter } from './dead-letter.mjs';
import { library } from './libraries.mjs';
import { operated, stuckOrder } from './scenario.mjs';

const RULES = fileURLToPath(new URL('../../prometheus/alerts.yml', import.meta.url));
const { binDir, env } = await findServer('promtool');
const promtool = (args, input) => execFileSync(join(binDir, 'promtool'), args, { env, input, encoding: 'utf8' });

function sample(text, name, label = '') {
  const line = text.split('\n').find((each) => each.startsWith(`${name}{`) && each.includes(label));
  return line && Number(line.split(' ').at(-1));
}

describe('metrics', { concurrency: 3 }, () => {
  test('they give the backlog, its age and the totals, and no series is added by more events', async (t) => {
    const { running, write, sql, deliveries } = await stuckOrder(t);
    const before = await running.metrics();
    await write(spread('a', 30));
    await deliveries(30);
    await sql("UPDATE outbox SET created_at = now() - interval '1 hour' WHERE processed_at IS NULL");
    await until(async () => sample(await running.metrics(), 'outbox_published_total') === 30);
    const text = await running.metrics();
    assert.deepEqual(
      ['dead', 'waiting'].map((state) => sample(text, 'outbox_events', state)),
      [1, 2],
    );
    assert.deepEqual([sample(text, 'outbox_failed_total'), sample(text, 'outbox_latency_seconds_count')], [1, 30]);
    assert(sample(text, 'outbox_oldest_pending_age_seconds') >= 3600);
    assert.equal(text.split('\n').length, before.split('\n').length);
  });

  test('a consumer counts the duplicates that it drops', async (t) => {
    const { consumer, send, handled } = await deadLetter(t);
    await send('m2');
    await until(() => handled.length === 1);
    await send('m2');
    await until(async () => sample(await consumer.metrics(), 'outbox_consumer_messages_total', 'duplicate') === 1);
    assert.equal(sample(await consumer.metrics(), 'outbox_letters', 'dead'), 1);
    promtool(['check', 'metrics'], await consumer.metrics());
  });

  test('a scrape answers during an outage, and does not claim an empty backlog', async (t) => {
    const proxy = await startProxy((await operated(t)).url);
    defer(t, proxy.stop);
    proxy.refuse();
    const relay = openOutbox(t, { connectionString: proxy.url }).outbox.relay({ sink: scriptedSink().sink });
    await relay.start();
    const text = await relay.metrics();
    assert.deepEqual([sample(text, 'outbox_database_up'), sample(text, 'outbox_connected', '"database"')], [0, 0]);
    assert.equal(sample(text, 'outbox_oldest_pending_age_seconds'), undefined);
    await relay.stop({ timeoutMs: 0 });
  });

  test("promtool accepts them after prom-client's own, and the alert rules use only metrics that exist", async (t) => {
    const { outbox, sql, start, name } = await operated(t);
    await sql('CREATE TABLE audit (id int PRIMARY KEY, payload jsonb)');
    const { sink } = scriptedSink();
    await start({ sink });
    await start({
      sink,
      source: { type: 'wal', table: 'audit', columns: { id: 'id', payload: 'payload' }, slot: name },
    });
    await until(async () => sample(await outbox.metrics(), 'outbox_slot_lag_bytes', name) >= 0);
    const { Counter, register } = await library('prom-client');
    new Counter({ name: 'orders_total', help: 'Orders.' }).inc();
    const text = (await register.metrics()) + (await outbox.metrics());
    promtool(['check', 'metrics'], text);
    assert.match(text, /^orders_total 1$/m);
    assert.match(promtool(['check', 'rules', RULES]), /SUCCESS/);
    for (const [metric] of readFileSync(RULES, 'utf8').matchAll(/outbox_\w+/g))
      assert(text.includes(`\n${metric}{`), metric);
  });
});
