import assert from 'node:assert/strict';
import { hostname } from 'node:os';
import { describe, test } from 'node:test';
import { drainToList } from '../support/outbox-checks.mjs';
import { NO_RETRIES, scriptedSink, series, spread } from '../support/scripted.mjs';
import { until } from '../support/until.mjs';
import { operated, PermanentError } from './scenario.mjs';

describe('what the command and the page are built on', { concurrency: 4 }, () => {
  test('failures are grouped by reason, the dead first, each with those that wait behind it', async (t) => {
    const { outbox, write, start, reaches } = await operated(t);
    const ids = await write(series('dead', 2), series('a', 3), series('b', 2));
    const { sink } = scriptedSink((name) => {
      throw name.startsWith('dead') ? new PermanentError('Never') : new Error('Not now');
    });
    await start({ sink, ...NO_RETRIES });
    await reaches({ dead: 1, retrying: 2, waiting: 4 });
    assert.deepEqual(
      (await outbox.failures()).map((each) => [each.state, each.code, each.firstId, each.events, each.waitingBehind]),
      [
        ['dead', 'PERMANENT_ERROR', ids[0], 1, 1],
        ['retrying', 'HANDLER_FAILED', ids[2], 2, 3],
      ],
    );
  });

  test('a relay is listed with its rate while it runs, and not after it has stopped or fallen silent', async (t) => {
    const { outbox, write, start, sql } = await operated(t);
    await sql("INSERT INTO outbox_relays VALUES (gen_random_uuid(), now(), now() - interval '1 minute', '{}')");
    const relay = await start({ sink: scriptedSink().sink });
    const report = await until(async () => {
      await write('a:1');
      return (await outbox.relays()).find(({ deliveredPerSecond }) => deliveredPerSecond > 0);
    });
    assert.deepEqual([report.host, report.pid, report.sink, report.reason], [hostname(), process.pid, 'handler', null]);
    assert(report.latencyMs >= 0 && report.seenAt >= report.startedAt);
    await relay.stop();
    await until(async () => (await outbox.relays()).length === 0);
  });

  test('prune deletes old delivered events and nothing else, and as many as its dry run counted', async (t) => {
    const { outbox, write, sql, names } = await operated(t);
    await write(spread('old', 50), 'new:1');
    await drainToList(outbox);
    await write('pending:1');
    await sql(`UPDATE outbox SET created_at = now() - interval '9 days',
      processed_at = CASE WHEN aggregate_id LIKE 'old%' THEN now() - interval '8 days' ELSE processed_at END`);
    assert.deepEqual([await outbox.prune({ dryRun: true }), await outbox.prune()], [50, 50]);
    await outbox.configure({ retentionMs: null });
    assert.equal(await outbox.prune(), 0);
    assert.deepEqual(await names(), ['pending:1', 'new:1']);
    assert.equal(await outbox.prune({ olderThanMs: 0 }), 1);
    assert.deepEqual(await names(), ['pending:1']);
  });

  test('scanLimit bounds a search to the latest delivered events, but never hides an id', async (t) => {
    const { outbox, write, sql, names } = await operated(t);
    const [oldest] = await write(spread('a', 20));
    await sql("UPDATE outbox SET processed_at = now() + seq * interval '1 ms'");
    assert.deepEqual(await names({ aggregateId: 'a19', scanLimit: 5 }), ['a19:1']);
    assert.deepEqual(await names({ aggregateId: 'a0', scanLimit: 5 }), []);
    assert.deepEqual(await names({ aggregateId: 'a0' }), ['a0:1']);
    assert.equal((await outbox.list({ id: oldest, scanLimit: 1 })).length, 1);
  });
});
