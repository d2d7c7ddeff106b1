// Speed is judged by the work that PostgreSQL does, which a loaded machine does not change.

import assert from 'node:assert/strict';
import { after, before, test } from 'node:test';
import { PermanentError } from 'pg-outbox-relay';
import { NO_RETRIES, named, range, scenario, scriptedSink, spread } from '../support/scripted.mjs';
import { startPostgres } from '../support/servers/postgres.mjs';
import { until } from '../support/until.mjs';

let postgres;
before(async () => {
  const settings = { shared_preload_libraries: 'pg_stat_statements', autovacuum: 'off', fsync: 'off' };
  postgres = await startPostgres({ settings });
});
after(() => postgres.stop());

async function measured(t) {
  const context = await scenario(t, postgres.url);
  const { sql } = context;
  await sql('CREATE EXTENSION pg_stat_statements');
  return {
    ...context,
    /** `aggregate` and `processedAt` are SQL, and may use `n`. */
    fill: (count, { aggregate = 'n', processedAt = 'NULL' } = {}) =>
      sql(`INSERT INTO outbox (aggregate_type, aggregate_id, type, payload, processed_at)
           SELECT 'Order', ${aggregate}, 'Filler', jsonb_build_object('n', n), ${processedAt}
           FROM generate_series(1, ${count}) AS n`),
    /** How many pages the server visits during `work`. */
    async pagesFor(work) {
      await sql('SELECT pg_stat_statements_reset()');
      await work();
      const [{ pages }] = await sql(`
        SELECT sum(shared_blks_hit + shared_blks_read)::float8 AS pages FROM pg_stat_statements
        WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database())`);
      return pages;
    },
  };
}

/** Pages per event, for the first thousand that a relay delivers in small batches. */
async function costOfDelivery({ start, pagesFor }) {
  const { sink, delivered, deliveries } = scriptedSink();
  const pages = await pagesFor(async () => {
    const relay = await start({ sink, batchSize: 32 });
    await deliveries(1000);
    await relay.stop({ timeoutMs: 0 });
  });
  return pages / delivered.length;
}

function assertFlat(t, small, large) {
  t.diagnostic(`${small.toFixed(1)} pages an event, against ${large.toFixed(1)}`);
  // Deeper indexes cost a little. A scan in each pass would cost several times as much.
  assert(large < small * 1.6, `${small} pages an event became ${large}`);
}

test('a fetch costs the same from a large backlog with stale statistics', async (t) => {
  const [small, large] = [await measured(t), await measured(t)];
  await small.fill(1000);
  // The planner is told that nothing is ever pending.
  await large.fill(1000, { processedAt: 'now()' });
  await large.sql('ANALYZE outbox');
  await large.fill(100_000);
  assertFlat(t, await costOfDelivery(small), await costOfDelivery(large));
});

test('events that wait behind a failure cost the others nothing', async (t) => {
  const [clear, held] = [await measured(t), await measured(t)];
  const refuse = (name) => Promise.reject(name === 'stuck:1' ? new PermanentError('never') : new Error('not now'));
  await held.fill(20_000, { aggregate: "'stuck'" });
  await held.fill(3000, { aggregate: "'failing' || n" });
  await held.relay({ sink: scriptedSink(refuse).sink, ...NO_RETRIES }).drain();
  await held.reaches({ dead: 1, waiting: 19_999, retrying: 3000 });
  await held.sql('VACUUM outbox');
  await Promise.all([clear.fill(1000), held.fill(1000)]);
  assertFlat(t, await costOfDelivery(clear), await costOfDelivery(held));
});

test('an old snapshot does not make each poll step over all that was delivered since', async (t) => {
  const { begin, fill, start, write, sql, pagesFor } = await measured(t);
  const dump = await begin('ISOLATION LEVEL REPEATABLE READ READ ONLY');
  await dump.query('SELECT count(*) FROM outbox');
  await fill(20_000);
  const { sink, deliveries } = scriptedSink();
  await start({ sink }, { intervalMs: 3_600_000 });
  await deliveries(20_000);

  const samples = [];
  for (const [n, name] of spread('steady', 41).entries()) {
    samples.push(await pagesFor(() => write(name).then(() => deliveries(20_001 + n))));
  }
  const median = samples.sort((a, b) => a - b)[20];
  const stepping = await pagesFor(() =>
    sql(`SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;
         SELECT id FROM outbox WHERE processed_at IS NULL AND NOT parked AND retry_at IS NULL AND deliver_at IS NULL`),
  );
  t.diagnostic(`${median} pages a poll, against ${stepping} for a scan from the start`);
  assert(median < stepping / 5, `${median} pages a poll, against ${stepping}`);
});

test('a relay that starts under an old snapshot steps over the delivered rows once, not at each poll', async (t) => {
  const { sql, fill, begin, start, pagesFor } = await measured(t);
  await fill(20_000);
  await (await begin('ISOLATION LEVEL REPEATABLE READ')).query('SELECT FROM outbox LIMIT 1');
  await sql('UPDATE outbox SET processed_at = now()');
  const polls = async () =>
    Number((await sql("SELECT sum(calls) FROM pg_stat_statements WHERE query LIKE 'WITH head AS%'"))[0].sum);
  const first = await pagesFor(async () => {
    await start({ sink: scriptedSink().sink }, { intervalMs: 5 });
    await until(async () => (await polls()) >= 3, 'the first polls');
  });
  const later = await pagesFor(() => until(async () => (await polls()) >= 10, 'more polls'));
  const perTen = (later / (await polls())) * 10;
  assert(perTen < first / 2, `${perTen} pages for ten polls, after ${first} for the first three`);
});

test('a purge under load goes in small batches, scans nothing, blocks no writer and takes no pending event', async (t) => {
  const { outbox, fill, start, sql, sessions, commit } = await measured(t);
  const expired = 50_000;
  await fill(expired, { processedAt: "now() - interval '8 days' - n * interval '1 ms'" });
  await fill(10_000, { processedAt: 'now()' });
  await commit(spread('later', 100).map((name) => named(name, { deliverAt: '2100-01-01T00:00:00Z' })));
  await sql(`
    CREATE TABLE batches (transaction xid8, size int8);
    CREATE FUNCTION note_batch() RETURNS trigger LANGUAGE plpgsql
      AS $$ BEGIN INSERT INTO batches SELECT pg_current_xact_id(), count(*) FROM gone; RETURN NULL; END $$;
    CREATE TRIGGER note_batch AFTER DELETE ON outbox REFERENCING OLD TABLE AS gone EXECUTE FUNCTION note_batch()`);
  const batches = async () =>
    (await sql('SELECT sum(size)::int FROM batches GROUP BY transaction')).map(({ sum }) => sum);

  const { sink, delivered, deliveries } = scriptedSink();
  const relay = await start({ sink });
  let written = 0;
  const writeUntilPurged = async () => {
    await outbox.transaction(async ({ client, enqueue }) => {
      // Any wait for a lock on the table fails the test.
      await client.query('LOCK outbox IN ROW EXCLUSIVE MODE NOWAIT');
      await enqueue(range(5).map(() => named(`live:${++written}`)));
    });
    return (await batches()).reduce((sum, size) => sum + size, 0) >= expired;
  };
  await until(writeUntilPurged, 'the purge');
  await deliveries(written);
  await relay.stop();
  assert.equal(delivered.length, written);
  assert(Math.max(...(await batches())) <= 2000);

  // A session's counts are published when it ends.
  await until(async () => (await sessions("application_name LIKE '%pg-outbox-relay%'")).length === 0);
  const counts = `SELECT seq_tup_read::int AS scanned, idx_tup_fetch::int AS fetched FROM pg_stat_user_tables
                  WHERE relname = 'outbox' AND n_tup_del >= ${expired}`;
  const { scanned, fetched } = await until(async () => (await sql(counts))[0]);
  assert(scanned === 0 && fetched < expired * 4, `${scanned} rows scanned, and ${fetched} fetched`);
  assert.deepEqual(await sql('SELECT count(*)::int FROM outbox'), [{ count: 10_100 + written }]);
});
