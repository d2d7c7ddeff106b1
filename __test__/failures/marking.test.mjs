// The user's own rules and statements can get between an event's sending and its mark.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { scenario, scriptedSink, spread } from '../support/scripted.mjs';
import { until } from '../support/until.mjs';

const TIMINGS = { 'at once': 'NOT DEFERRABLE', 'at the commit': 'INITIALLY DEFERRED' };

for (const [when, timing] of Object.entries(TIMINGS)) {
  test(`a trigger that refuses the mark ${when} is reported, and its events are not sent over and over`, async (t) => {
    const { sql, start, write, warned, reaches } = await scenario(t);
    await sql(`CREATE SEQUENCE refusals;
      CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'refusal %', nextval('refusals'); END $$;
      CREATE CONSTRAINT TRIGGER refuse AFTER UPDATE ON outbox ${timing} FOR EACH ROW EXECUTE FUNCTION refuse()`);
    await write('a:1');
    const { sink, delivered } = scriptedSink();
    await start({ sink });
    assert.match((await warned('DATABASE_ERROR')).message, /refusal 1/);
    await until(async () => (await sql('SELECT FROM refusals WHERE last_value >= 4')).length, 'more tries');
    assert.deepEqual(delivered, ['a:1']);

    await sql('DROP TRIGGER refuse ON outbox');
    await reaches({ pending: 0 });
    assert.deepEqual(delivered, ['a:1', 'a:1']);
  });
}

test('rows of a backlog that are changed or deleted while they are being sent are marked, and no others', async (t) => {
  const { sql, start, write, reaches } = await scenario(t);
  const names = spread('a', 300);
  await write(names);
  const { sink, delivered } = scriptedSink(async (name, _, { id }) => {
    if (name.endsWith('7:1')) await sql("UPDATE outbox SET correlation_id = 'moved' WHERE id = $1", [id]);
    if (name !== 'a200:1') return;
    // A new event would take the place of the deleted one, if that were free.
    await sql('DELETE FROM outbox WHERE id = $1', [id]);
    await sql('VACUUM outbox');
    await write(spread('new', 50));
  });
  await start({ sink, batchSize: 32 });
  await until(() => delivered.length >= 350, 'every event');
  await reaches({ pending: 0 });
  assert.deepEqual(delivered.toSorted(), [...names, ...spread('new', 50)].toSorted());
});

test('no row is marked twice when one of its batch has moved', async (t) => {
  const { sql, start, write, reaches } = await scenario(t);
  await sql(`CREATE TABLE marks (id uuid);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO marks VALUES (new.id); RETURN NULL; END $$;
    CREATE TRIGGER note AFTER UPDATE OF processed_at ON outbox FOR EACH ROW EXECUTE FUNCTION note()`);
  await write(spread('a', 300));
  const move = (id) => sql("UPDATE outbox SET correlation_id = 'moved' WHERE id = $1", [id]);
  await start({ sink: scriptedSink((name, _, { id }) => name.endsWith('7:1') && move(id)).sink, batchSize: 32 });
  await reaches({ pending: 0 });
  assert.deepEqual(await sql('SELECT count(*)::int FROM marks'), [{ count: 300 }]);
});

test('the rows of a child table are not taken for those at the same places in its parent', async (t) => {
  const { sql, start, write, reaches } = await scenario(t);
  const names = [...spread('child', 300), ...spread('parent', 300)];
  await write(names.slice(0, 300));
  await sql('CREATE TABLE child () INHERITS (outbox); INSERT INTO child SELECT * FROM outbox; TRUNCATE ONLY outbox');
  await write(names.slice(300));
  const { sink, delivered } = scriptedSink();
  await start({ sink, batchSize: 32 });
  await reaches({ pending: 0 });
  assert.deepEqual(delivered.toSorted(), names.toSorted());
});
