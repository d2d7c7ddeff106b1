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
