import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { scriptedSink } from '../support/scripted.mjs';
import { deadLetter } from './dead-letter.mjs';
import { createDashboard, listen, operated, PermanentError } from './scenario.mjs';

const INSERT = 'INSERT INTO outbox (aggregate_type, aggregate_id, type, payload)';

async function dashboardApi(t, outbox) {
  const url = await listen(t, createDashboard({ outbox, authorize: () => true }));
  return async (path) => (await fetch(`${url}/_/api/${path}`)).json();
}

describe('finding events', { concurrency: 3 }, () => {
  test('a waiting event names its blocker, whatever names SQL gave their aggregate', async (t) => {
    const { outbox, sql, start, reaches, run } = await operated(t);
    const aggregates = [
      ['Order', ''],
      ['', ''],
      ['Order', 'x'.repeat(5000)],
    ];
    const insert = async (names) => (await sql(`${INSERT} VALUES ($1, $2, 'Made', '{}') RETURNING id`, names))[0].id;
    const lines = [];
    for (const names of aggregates) lines.push([await insert(names), await insert(names)]);
    await start({ sink: scriptedSink(() => Promise.reject(new PermanentError('No'))).sink });
    await reaches({ dead: 3, waiting: 3 });

    const api = await dashboardApi(t, outbox);
    for (const [dead, waiting] of lines) {
      assert.match(await run('show', waiting), new RegExp(`waiting behind ${dead}`));
      assert.equal((await api(`event?id=${waiting}`)).blockedBy, dead);
    }
  });

  test('large payloads never cut a list short without a word', async (t) => {
    const { outbox, sql, launch } = await operated(t);
    await sql(`${INSERT} SELECT 'Order', n, 'Made', to_jsonb(repeat('x', 12 << 20)) FROM generate_series(1, 4) AS n`);
    const { events, next } = await (await dashboardApi(t, outbox))('events');
    assert.deepEqual([events.length, next], [4, undefined]);
    const table = await launch(['list']).ended;
    assert.deepEqual([table.stdout.match(/ready/g).length, table.stderr], [4, '']);

    const first = await launch(['list', '--json']).ended;
    const last = await launch(['list', '--json', '--after', /--after (\S+)/.exec(first.stderr)[1]]).ended;
    assert.deepEqual([JSON.parse(first.stdout).length, JSON.parse(last.stdout).length, last.stderr], [3, 1, '']);
  });

  test('nor do large stored messages', async (t) => {
    const { outbox, sql, launch } = await deadLetter(t);
    await sql("UPDATE outbox_letters SET body = convert_to(to_json(repeat('x', 32 << 20))::text, 'UTF8')");
    assert.deepEqual(await outbox.inbox.list({ aggregateId: '' }), []);
    assert.equal((await launch(['list', '--inbox']).ended).stderr, '');
    assert.equal((await outbox.inbox.page({}, { bodies: true })).more, true);
  });
});
