// A row written by SQL has passed none of enqueue's checks. Whatever is in it, the relay goes on with the others.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { event, migratedOutbox } from './support/fixture.mjs';
import { idsOf } from './support/outbox-checks.mjs';
import { sinks } from './support/sinks/index.mjs';
import { until } from './support/until.mjs';

const NONE = [];
const AMQP = ['rabbitmq'];
const BROKERS = ['rabbitmq', 'kafka'];
const ALL = [...BROKERS, 'handler'];
const INCOMPRESSIBLE_10_KB = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 320) AS n)";

// The columns as SQL, and the sinks for which the event is dead. The others deliver it.
const ROWS = {
  'a huge type': [{ type: "repeat('x', 100000)" }, AMQP],
  'an empty type': [{ type: "''" }, NONE],
  'a long destination': [{ destination: "repeat('x', 256)" }, BROKERS],
  'a long correlation id': [{ correlation_id: "repeat('é', 128)" }, AMQP],
  'a 10 kB aggregate id': [{ aggregate_id: INCOMPRESSIBLE_10_KB }, NONE],
  'a 10 kB aggregate id on an event that fails': [
    { aggregate_id: `${INCOMPRESSIBLE_10_KB} || 2`, headers: "'1'" },
    ALL,
  ],
  'an aggregate id larger than an AMQP frame': [{ aggregate_id: "repeat('x', 200000)" }, AMQP],
  'a list as headers': [{ headers: "'[1]'" }, ALL],
  'a string as headers': [{ headers: `'"a"'` }, ALL],
  'JSON null as headers': [{ headers: "'null'" }, NONE],
  'nested, null and enormous header values': [{ headers: `'{"a":{"b":[1]},"c":null,"d":1e400}'` }, NONE],
  'a CC header': [{ headers: `'{"CC":"a"}'` }, AMQP],
  'a BCC header': [{ headers: `'{"BCC":["a"]}'` }, AMQP],
  'a long header name': [{ headers: "jsonb_build_object(repeat('x', 256), 1)" }, AMQP],
  'headers larger than an AMQP frame': [{ headers: "jsonb_build_object('a', repeat('x', 200000))" }, AMQP],
  'no created_at': [{ created_at: 'NULL' }, NONE],
  'created at infinity': [{ created_at: "'infinity'" }, NONE],
  'created at -infinity': [{ created_at: "'-infinity'" }, NONE],
  'created before the common era': [{ created_at: "'4000-01-01 BC'" }, NONE],
  "created beyond JavaScript's dates": [{ created_at: "'294000-01-01'" }, NONE],
  'due at -infinity': [{ deliver_at: "'-infinity'" }, NONE],
  'a body that claims to be JSON': [{ body: "'{oops'", content_type: "'application/json'" }, NONE],
  'a body that is not UTF-8': [{ body: "'\\xff00'", content_type: "'application/json'" }, NONE],
  'a long content type': [{ body: "'a'", content_type: "repeat('x', 256)" }, AMQP],
  'a deeply nested payload': [{ payload: "(repeat('[', 5000) || repeat(']', 5000))::jsonb" }, NONE],
};

async function insert(sql, name, overrides) {
  const row = { aggregate_type: '$1', aggregate_id: "'1'", type: "'Odd'", payload: "'{}'", ...overrides };
  const text = `INSERT INTO outbox (${Object.keys(row)}) VALUES (${Object.values(row)}) RETURNING id`;
  return (await sql(text, [name]))[0].id;
}

for (const { name: sinkName, open } of sinks) {
  test(`an odd row is delivered to ${sinkName} or dead with a reason, and holds up no other`, async (t) => {
    const { sink, received, settled } = await open(t);
    const { outbox, sql, commit, warnings } = await migratedOutbox(t);
    const ids = {};
    const ordinary = [];
    for (const [name, [columns]] of Object.entries(ROWS)) {
      ids[name] = await insert(sql, name, columns);
      ordinary.push(await commit(event('ordinary', ordinary.length)));
    }
    await insert(sql, 'never due', { deliver_at: "'infinity'" });

    const relay = outbox.relay({ sink });
    await relay.start();
    await until(async () => {
      const { pending, scheduled } = await outbox.status();
      return pending === 0 && scheduled === 1;
    }, 'all but the event that is never due');
    assert.equal(relay.health().delivering, true);
    await relay.stop();
    await settled();

    for (const [name, [, deadFor]] of Object.entries(ROWS)) {
      await t.test(name, async () => {
        const [{ state, error }] = await outbox.list({ id: ids[name] });
        const copies = received.filter(({ id }) => id === ids[name]).length;
        const expected = deadFor.includes(sink.type) ? ['dead', 'UNSENDABLE', 0] : ['delivered', undefined, 1];
        assert.deepEqual([state, error?.code, copies], expected);
      });
    }
    assert.deepEqual(idsOf(received.filter(({ aggregateId }) => aggregateId === 'ordinary')), ordinary);
    for (const line of warnings) assert(line.length < 2000 && !line.includes('INTERNAL'), line.slice(0, 500));
  });
}

test('a row whose deliver_at has passed counts as pending, also while no relay runs', async (t) => {
  const { outbox, sql } = await migratedOutbox(t);
  await insert(sql, 'overdue', { deliver_at: "now() - interval '1 hour'" });
  const { pending, scheduled } = await outbox.status();
  assert.deepEqual({ pending, scheduled }, { pending: 1, scheduled: 0 });
});
