// A relay skips the part of the index that it knows to be delivered. Nothing may hide there.

import assert from 'node:assert/strict';
import { describe, it } from 'node:test';
import { PermanentError } from 'pg-outbox-relay';
import { defer, openOutbox, uniqueName } from '../support/fixture.mjs';
import { named, only, range, scenario, scriptedSink, series, spread } from '../support/scripted.mjs';
import { until } from '../support/until.mjs';

async function runningRelay(t, script) {
  const context = await scenario(t);
  const { sink, delivered, deliveries } = scriptedSink(script);
  await context.start({ sink }, { intervalMs: 20 });
  return {
    ...context,
    /** Delivers enough, in enough passes, for the floor to rise as far as it may. */
    async raiseFloor() {
      for (const round of range(4)) {
        const goal = delivered.length + 300;
        await context.write(spread(`filler${round}-`, 300));
        await deliveries(goal);
        await context.sql('SELECT pg_sleep(0.06)');
      }
    },
    async arrivals(aggregate, count) {
      await until(() => only(aggregate, delivered).length >= count, `${count} events of ${aggregate}`);
      return only(aggregate, delivered);
    },
  };
}

describe('the scan floor', { concurrency: true }, () => {
  it('does not pass a transaction that commits late', async (t) => {
    const { outbox, begin, write, raiseFloor, arrivals } = await runningRelay(t);
    const client = await begin();
    await outbox.enqueue(client, named('late:1'));
    await raiseFloor();
    await client.query('COMMIT');
    await write('late:2');
    assert.deepEqual(await arrivals('late', 2), series('late', 2));
  });

  it('does not pass a transaction that is prepared while the relay waits for it', async (t) => {
    const { outbox, begin, write, sql, raiseFloor, arrivals } = await runningRelay(t);
    const [client, name] = [await begin(), uniqueName('prepared')];
    await outbox.enqueue(client, named('late:1'));
    await raiseFloor();
    await client.query(`PREPARE TRANSACTION '${name}'`);
    defer(t, () => sql(`ROLLBACK PREPARED '${name}'`).catch(() => {}));
    await raiseFloor();
    await sql(`COMMIT PREPARED '${name}'`);
    await write('late:2');
    assert.deepEqual(await arrivals('late', 2), series('late', 2));
  });

  it('does not hide a replayed event, or let a newer one overtake it', async (t) => {
    const { outbox, write, raiseFloor, arrivals } = await runningRelay(t);
    const id = await write('a:1');
    await raiseFloor();
    await outbox.replay({ id });
    await write('a:2');
    assert.deepEqual(await arrivals('a', 3), ['a:1', 'a:1', 'a:2']);
  });

  it('does not hide events that an UPDATE by hand makes pending again', async (t) => {
    const { write, sql, raiseFloor, arrivals } = await runningRelay(t);
    await write(series('a', 2));
    await raiseFloor();
    await sql("UPDATE outbox SET processed_at = NULL WHERE aggregate_id = 'a'");
    assert.deepEqual(await arrivals('a', 4), ['a:1', 'a:2', 'a:1', 'a:2']);
  });

  for (const [verb, statement] of [
    ['deleted', 'DELETE FROM outbox WHERE id = $1'],
    ['marked as delivered', 'UPDATE outbox SET processed_at = now() WHERE id = $1'],
  ]) {
    it(`does not hide the events behind a dead one that is ${verb} by hand`, async (t) => {
      const script = (name) => name === 'a:1' && Promise.reject(new PermanentError('no'));
      const { write, sql, reaches, raiseFloor, arrivals } = await runningRelay(t, script);
      const [id] = await write(series('a', 3));
      await reaches({ dead: 1, waiting: 2 });
      await raiseFloor();
      await sql(statement, [id]);
      await write('a:4');
      assert.deepEqual(await arrivals('a', 3), ['a:2', 'a:3', 'a:4']);
    });
  }

  it('is found lane by lane where a scan of them all times out', async (t) => {
    const { url, sql, write } = await scenario(t);
    const names = spread('a', 300);
    await write(names);
    // It stands in for millions of dead index entries: until the first delivery, each lane takes 0.7 s to scan.
    const role = uniqueName('slowed');
    await sql(`CREATE ROLE ${role} IN ROLE pg_read_all_data, pg_write_all_data; ALTER TABLE outbox ENABLE ROW LEVEL SECURITY;
      CREATE TABLE delivering ();
      CREATE POLICY slow ON outbox USING (
        CASE WHEN aggregate_id = 'a0' AND current_query() LIKE 'WITH head AS%' AND NOT EXISTS (SELECT FROM delivering)
        THEN pg_sleep(0.7) IS NOT NULL ELSE true END)`);
    const { outbox } = openOutbox(t, { connectionString: `${url}?options=-c%20role%3D${role}` });
    const { sink, delivered, deliveries } = scriptedSink(() => sql('INSERT INTO delivering DEFAULT VALUES'));
    await outbox.relay({ sink }).start();
    await deliveries(names.length);
    assert.deepEqual(delivered.toSorted(), names.toSorted());
  });

  const RESTARTS = {
    'a TRUNCATE': 'TRUNCATE outbox RESTART IDENTITY',
    'an ALTER TABLE': 'DELETE FROM outbox; ALTER TABLE outbox ALTER seq RESTART',
  };
  for (const [means, restart] of Object.entries(RESTARTS)) {
    it(`falls with ${means} that restarts the numbers`, async (t) => {
      const { write, sql, reaches, raiseFloor, arrivals } = await runningRelay(t);
      await raiseFloor();
      await reaches({ pending: 0 });
      await sql(restart);
      // The first falls under the old floor, and the second above it.
      await write('a:1', spread('filler', 1300), 'a:2');
      assert.deepEqual(await arrivals('a', 2), series('a', 2));
    });
  }

  it('hides nothing from a stop that comes before the next poll', async (t) => {
    const { write, sql, start, reaches } = await scenario(t);
    await write(spread('filler', 300));
    const { sink, delivered } = scriptedSink();
    const relay = await start({ sink }, { intervalMs: 3_600_000 });
    await reaches({ pending: 0 });
    await relay.drain();
    await sql(`TRUNCATE outbox RESTART IDENTITY;
      INSERT INTO outbox (aggregate_type, aggregate_id, type, payload) VALUES ('Order', 'a', 'OrderChanged', '{"n":1}')`);
    await relay.stop();
    assert.deepEqual(only('a', delivered), ['a:1']);
  });

  it('falls when setval has turned the numbers back', async (t) => {
    const { sql, reaches, raiseFloor, arrivals } = await runningRelay(t);
    await raiseFloor();
    await reaches({ pending: 0 });
    await sql("DELETE FROM outbox; SELECT setval(pg_get_serial_sequence('outbox', 'seq'), 1, false)");
    await sql(`INSERT INTO outbox (aggregate_type, aggregate_id, type, payload, seq)
      VALUES ('Order', 'a', 'OrderChanged', '{"n":1}', DEFAULT), ('Order', 'a', 'OrderChanged', '{"n":2}', 5000)`);
    assert.deepEqual(await arrivals('a', 2), series('a', 2));
  });
});
