import assert from 'node:assert/strict';
import { after, before, describe, it } from 'node:test';
import { PermanentError } from 'pg-outbox-relay';
import { emptyDatabase, openOutbox } from '../support/fixture.mjs';
import { named, nameOf, only, QUICK_RETRIES, range, scriptedSink, series } from '../support/scripted.mjs';
import { startPgBouncer } from '../support/servers/pgbouncer.mjs';
import { until } from '../support/until.mjs';

let pooler;
before(async () => {
  pooler = await startPgBouncer(process.env.TEST_DATABASE_URL);
});
after(() => pooler.stop());

async function pooledDatabase(t) {
  const database = await emptyDatabase(t);
  const connectionString = Object.assign(new URL(pooler.url), { pathname: database.name }).href;
  const advisoryLocks = () =>
    database.sql(`SELECT objid FROM pg_locks JOIN pg_database ON database = pg_database.oid
                  WHERE locktype = 'advisory' AND datname = current_database()`);
  return { ...database, advisoryLocks, open: () => openOutbox(t, { connectionString }) };
}

describe('through stock PgBouncer in transaction mode, with no special option', { concurrency: true }, () => {
  it('replicas migrate at once, and relays deliver each event once and in order', async (t) => {
    const { open, advisoryLocks } = await pooledDatabase(t);
    const replicas = range(3).map(open);
    await Promise.all(replicas.map(({ outbox }) => outbox.migrate()));
    assert.deepEqual(await advisoryLocks(), []);

    const { sink, calls } = scriptedSink();
    await Promise.all(replicas.map(({ outbox }) => outbox.relay({ sink, batchSize: 50 }).start()));
    const write = async ({ commit }, writer) => {
      for (const n of range(30)) await commit(range(10).map((each) => named(`w${writer}-${each}:${n + 1}`)));
    };
    await Promise.all(replicas.map(write));
    await until(async () => (await replicas[0].outbox.status()).pending === 0);
    await Promise.all(replicas.map(({ outbox }) => outbox.close()));

    assert.equal(calls.length, 900);
    for (const name of calls.filter((each) => each.endsWith(':1'))) {
      const [aggregate] = name.split(':');
      assert.deepEqual(only(aggregate, calls), series(aggregate, 30));
    }
    assert.deepEqual(
      replicas.flatMap(({ warnings }) => warnings),
      [],
    );
  });

  it('replicas adopt a classic table at once, and leave no lock or setting on a pooled session', async (t) => {
    const { open, sql, advisoryLocks } = await pooledDatabase(t);
    await sql(`
      CREATE TABLE outbox (
        id uuid PRIMARY KEY DEFAULT gen_random_uuid(), aggregate_type text NOT NULL, aggregate_id text NOT NULL,
        type text NOT NULL, payload jsonb NOT NULL, created_at timestamptz DEFAULT now(), processed_at timestamptz);
      INSERT INTO outbox (aggregate_type, aggregate_id, type, payload) VALUES ('Order', 'a', 'Old', '{"n": 1}')`);
    const replicas = range(2).map(open);
    await Promise.all(replicas.map(({ outbox }) => outbox.migrate()));
    assert.deepEqual(await advisoryLocks(), []);

    const [{ outbox }] = replicas;
    const { sink, delivered } = scriptedSink();
    await outbox.relay({ sink }).drain();
    assert.deepEqual(delivered, ['a:1']);
    const changed = "SELECT name FROM pg_settings, pg_sleep(0.2) WHERE source = 'session' AND name ~ 'timeout|enable_'";
    const inspect = () => outbox.transaction(async ({ client }) => (await client.query(changed)).rows);
    assert.deepEqual((await Promise.all(range(8).map(inspect))).flat(), []);
  });

  it('retries and operator actions work', async (t) => {
    const { outbox, commit } = (await pooledDatabase(t)).open();
    await outbox.migrate();
    const failures = [new Error('not now'), new PermanentError('never')];
    const { sink, delivered, deliveries } = scriptedSink(() => failures.length && Promise.reject(failures.shift()));
    const ids = await commit(series('a', 3).map((name) => named(name)));
    await outbox.relay({ sink, ...QUICK_RETRIES }).start();
    await until(async () => (await outbox.status()).dead);
    await outbox.pause();
    assert.deepEqual((await outbox.list({ state: 'waiting' })).map(nameOf), ['a:2', 'a:3']);
    assert.deepEqual([await outbox.discard({ id: ids[1] }), await outbox.retry({ state: 'dead' })], [1, 1]);
    await outbox.resume();
    await until(() => outbox.replay({ id: ids[0] }));
    await deliveries(3);
    assert.deepEqual(delivered, ['a:1', 'a:3', 'a:1']);
  });
});
