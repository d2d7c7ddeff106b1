// A backfill on a server that records when each transaction committed.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { openClient } from '../support/outbox-checks.mjs';
import { scriptedSink, series } from '../support/scripted.mjs';
import { insertion, onEachVersion, streamedTable } from './streamed-table.mjs';

await onEachVersion({ settings: { track_commit_timestamp: 'on' } }, (server) => {
  test('a backfill goes by commit and then by statement, whichever transaction wrote first', async (t) => {
    const { url, relay, write } = await streamedTable(t, server, { source: { backfill: true } });
    const early = await openClient(t, url);
    await early.query('BEGIN; SELECT pg_current_xact_id()');
    await write('a:1');
    await early.query(`SAVEPOINT s; ${insertion('a:2')}; RELEASE s; ${insertion('a:3')}; COMMIT`);
    const { sink, delivered } = scriptedSink();
    await relay(sink).drain();
    assert.deepEqual(delivered, series('a', 3));
  });
});
