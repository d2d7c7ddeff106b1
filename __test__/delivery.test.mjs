// What every source promises with every sink.

import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { after, describe, test } from 'node:test';
import { event } from './support/fixture.mjs';
import { assertHistory } from './support/history.mjs';
import { idsOf, NEVER_POLL, openClient } from './support/outbox-checks.mjs';
import { startPostgres } from './support/servers/postgres.mjs';
import { sinks } from './support/sinks/index.mjs';
import { sources } from './support/sources.mjs';
import { until } from './support/until.mjs';

// A slot cannot be made while any transaction on its server is open, and other files keep some open for long.
const slotServer = await startPostgres({ settings: { fsync: 'off' } });
after(() => slotServer.stop());

const JSON_PAYLOADS = {
  'an object': { total: 12.5, lines: [{ sku: 'a: b, c' }], note: 'a "quote" and a \\' },
  'an array': [1, 2],
  'an empty array': [],
  'a bare string': 'hello, world',
  'an empty string': '',
  'a string that looks like a number': '42',
  null: null,
  false: false,
  'extreme numbers': [0, 1e21, 1e-7, Number.MAX_VALUE, Number.MIN_VALUE],
  NUL: { 'k\0': 'a\0b' },
  'half an emoji': { text: '😀'.slice(0, 1) },
  'text that looks like an escape': '\\u0000',
  'control characters and emoji': '\x1e\n\t\u2028 é 😀',
  'a large one that compresses': { text: 'abc '.repeat(500_000) },
  'a large one that does not': { text: randomBytes(300_000).toString('base64') },
};
const EXACT_BODIES = {
  'every byte': { payload: Buffer.from(Array.from({ length: 256 }, (_, byte) => byte)) },
  'no bytes': { payload: Buffer.alloc(0) },
  'part of a larger buffer': { payload: Buffer.from('left middle right').subarray(5, 11) },
  'many bytes': { payload: randomBytes(300_000) },
  'JSON text with long numbers': { payloadJson: '[9223372036854775807,0.12345678901234567890123]' },
  'JSON text with a number beyond jsonb': { payloadJson: '{"n":1e999999}' },
};

describe('delivery', { concurrency: sources.length }, () => {
  for (const { name, open } of sinks) {
    for (const source of sources)
      describe(`${source.name} to ${name}`, { concurrency: 1 }, () => deliverySuite(source, open));
  }
});

function deliverySuite(source, openSink) {
  async function setUp(t, needs) {
    const { sink, received, settled, headerValue = (value) => value } = await openSink(t);
    const fixture = await source.open(t, source.needsSlots ? slotServer.url : undefined, needs);
    const newRelay = (options) => fixture.outbox.relay({ ...fixture.options, sink, ...options });
    const startRelay = async (options) => {
      const relay = newRelay();
      await relay.start(options);
      return relay;
    };
    const arrival = (id) => until(() => received.find((each) => each.id === id), `the event ${id}`);
    /** Ends the relays once they have done all their work, so that nothing more can arrive. */
    const finish = async () => {
      await fixture.drained();
      await fixture.outbox.close();
      await settled();
      return idsOf(received);
    };
    return { ...fixture, received, settled, headerValue, newRelay, startRelay, arrival, finish };
  }

  test('a committed event is delivered, and one rolled back, even to a savepoint, never is', async (t) => {
    const { enqueue, url, startRelay, finish } = await setUp(t);
    await startRelay();
    const client = await openClient(t, url);

    await client.query('BEGIN');
    await enqueue(client, event('a', 0));
    await client.query('ROLLBACK');

    await client.query('BEGIN');
    const before = await enqueue(client, event('a', 1));
    await client.query('SAVEPOINT undone');
    await enqueue(client, event('a', 2));
    await client.query('ROLLBACK TO undone; SAVEPOINT kept');
    const after = await enqueue(client, event('a', 3));
    await client.query('RELEASE kept; COMMIT');

    assert.deepEqual(await finish(), [before, after]);
  });

  test('an event is marked as processed only when the sink has it', async (t) => {
    const { commit, marked, received, settled, newRelay } = await setUp(t);
    const ids = await commit(Array.from({ length: 200 }, (_, n) => event(n % 2, n)));
    await newRelay({ batchSize: 10 }).start();

    await until(async () => {
      const done = await marked();
      await settled();
      const arrived = new Set(idsOf(received));
      assert(done.every((id) => arrived.has(id)));
      return done.length === ids.length;
    }, 'every event to be marked');
  });

  test('three relays keep each aggregate in order under concurrent writers', async (t) => {
    const fixture = await setUp(t);
    await Promise.all([1, 2, 3].map(() => fixture.newRelay({ batchSize: 20 }).start({ intervalMs: 5 })));
    const history = await writeConcurrently(fixture, (transactions) => transactions >= 300);
    assertHistory(history, await fixture.finish());
  });

  test('nothing is sent twice while relays start and stop', async (t) => {
    const fixture = await setUp(t);
    let cycling = true;
    const writing = writeConcurrently(fixture, () => !cycling);
    const cycle = async (relay) => {
      for (let round = 0; round < 4; round++) {
        await relay.start({ intervalMs: 5 });
        const seen = fixture.received.length;
        await until(() => fixture.received.length > seen, 'a delivery');
        await relay.stop({ timeoutMs: 60_000 });
      }
    };
    await Promise.all([1, 2, 3].map(() => cycle(fixture.newRelay({ batchSize: 20 })))).finally(() => {
      cycling = false;
    });
    const history = await writing;
    await fixture.startRelay();
    assertHistory(history, await fixture.finish());
  });

  test('a transaction that commits late neither loses its event nor holds up later ones', async (t) => {
    const { enqueue, url, commit, startRelay, arrival, finish } = await setUp(t);
    await startRelay({ intervalMs: 5 });
    const slow = await openClient(t, url);
    await slow.query('BEGIN');
    const late = await enqueue(slow, event('a', 0));

    const prompt = [];
    for (let n = 1; n <= 10; n++) prompt.push((await arrival(await commit(event('a', n)))).id);
    await slow.query('COMMIT');

    assert.deepEqual(await finish(), [...prompt, late]);
  });

  test('payloads arrive exactly, whether enqueued alone or together', async (t) => {
    const { commit, startRelay, arrival } = await setUp(t, { anyBytes: true });
    await startRelay();
    const values = Object.entries(JSON_PAYLOADS).map(([name, payload]) => event(name, 0, { payload }));
    const bodies = Object.entries(EXACT_BODIES).map(([name, body]) => event(name, 0, { payload: undefined, ...body }));
    const events = [...values, ...bodies];
    const together = await commit(events);

    for (const [i, sent] of events.entries()) {
      await t.test(sent.aggregateId, async () => {
        for (const id of [together[i], await commit(sent)]) {
          const { body } = await arrival(id);
          if (values.includes(sent)) assert.deepEqual(JSON.parse(body), sent.payload);
          else assert.deepEqual(body, Buffer.from(sent.payloadJson ?? sent.payload));
        }
      });
    }
  });

  test('an event arrives with its id, type, aggregate, headers and correlation id', async (t) => {
    const { commit, startRelay, arrival, headerValue } = await setUp(t);
    await startRelay();
    const headers = { tenant: 'Zoë 😀', empty: '', count: -3, large: 2 ** 53 - 1, ratio: 0.25, urgent: true };
    const [full, bare] = await commit([event('é/1', 0, { headers, correlationId: 'request-7' }), event(2, 0)]);

    const envelope = ({ type, aggregateType, aggregateId, headers, correlationId }) => {
      return [type, aggregateType, aggregateId, headers, correlationId];
    };
    const carried = Object.fromEntries(Object.entries(headers).map(([name, value]) => [name, headerValue(value)]));
    assert.deepEqual(envelope(await arrival(full)), ['OrderChanged', 'Order', 'é/1', carried, 'request-7']);
    assert.deepEqual(envelope(await arrival(bare)), ['OrderChanged', 'Order', '2', {}, undefined]);
  });

  test('a commit in this process wakes the relay, however long its interval', async (t) => {
    const { enqueue, url, commit, startRelay, arrival, received } = await setUp(t);
    await startRelay(NEVER_POLL);
    const client = await openClient(t, url);
    for (let n = 0; n < 6; n += 2) {
      await arrival(await commit(event('a', n)));
      await client.query('BEGIN');
      const id = await enqueue(client, event('a', n + 1));
      await client.query('COMMIT');
      await arrival(id);
    }
    assert.equal(received.length, 6);
  });

  // What is left concerns the columns of the table that `migrate` makes.
  if (!source.hasOutboxTable) return;

  test('a plain INSERT of four columns is an event, and its numbers keep every digit', async (t) => {
    const { sql, startRelay, arrival } = await setUp(t);
    await startRelay();
    const [{ id }] = await sql(`INSERT INTO outbox (aggregate_type, aggregate_id, type, payload)
      VALUES ('Order', '1', 'OrderCreated', jsonb_build_array(9223372036854775807, 1.10)) RETURNING id`);
    assert.equal((await arrival(id)).body.toString(), '[9223372036854775807,1.10]');
  });
}

/** Four writers contend for a few aggregates. Each locks the aggregate's row first, as an application would. */
async function writeConcurrently({ outbox, enqueue, sql }, isEnough) {
  const AGGREGATES = 7;
  await sql(`CREATE TABLE orders AS SELECT id, 0 AS version FROM generate_series(0, ${AGGREGATES - 1}) AS id`);
  const history = [];
  const rollBack = new Error('Roll back');
  let transactions = 0;

  async function write(turn) {
    const aggregate = (turn * turn) % AGGREGATES;
    const outcome = turn % 5 === 0 ? 'rolledBack' : 'committed';
    await outbox.transaction(async ({ client }) => {
      const bump = 'UPDATE orders SET version = version + 2 WHERE id = $1 RETURNING version';
      const [{ version }] = (await client.query(bump, [aggregate])).rows;
      const ids = await enqueue(client, [event(aggregate, version), event(aggregate, version + 1)]);
      history.push(...ids.map((id, i) => ({ id, aggregate, n: version + i, outcome })));
      if (outcome === 'rolledBack') throw rollBack;
    });
  }
  async function writer() {
    while (!isEnough(transactions)) await write(++transactions).catch((error) => assert.equal(error, rollBack));
  }
  await Promise.all([1, 2, 3, 4].map(writer));
  return history;
}
