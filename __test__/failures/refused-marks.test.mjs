// The user's own rules on the table can refuse the relay's mark on an event that it has sent.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { scenario, scriptedSink } from '../support/scripted.mjs';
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
