import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { test } from 'node:test';
import { createFakeOutbox, enqueuedIn } from 'pg-outbox-relay/testing';
import { emptyDatabase, event, migratedOutbox, openOutbox } from '../support/fixture.mjs';
import { runScript } from '../support/node-script.mjs';
import { idsOf, openClient, outboxError } from '../support/outbox-checks.mjs';

test("enqueuedIn sees its transaction's events, and nobody else's from before or after", async (t) => {
  const { outbox, url, commit } = await migratedOutbox(t);
  const [client, other] = [await openClient(t, url), await openClient(t, url)];
  await commit(event('before', 1));
  await Promise.all([client.query('BEGIN'), other.query('BEGIN')]);
  assert.deepEqual(await enqueuedIn(client), []);

  await outbox.enqueue(client, event('own', 1));
  await outbox.enqueue(other, event('open', 1));
  await commit(event('after', 1));
  await client.query(`SAVEPOINT s;
    INSERT INTO outbox (aggregate_type, aggregate_id, type, payload) VALUES ('Order', 'by SQL', 'T', '1')`);
  assert.deepEqual(
    (await enqueuedIn(client)).map(({ aggregateId }) => aggregateId),
    ['own', 'by SQL'],
  );

  await client.query('ROLLBACK');
  await assert.rejects(enqueuedIn(client), outboxError('NOT_IN_TRANSACTION'));
  await assert.rejects(enqueuedIn({ query: (...args) => client.query(...args) }), outboxError('NOT_IN_TRANSACTION'));
});

test('the fake holds the same events as a real table, whatever that is called', async (t) => {
  const place = { schema: 'shop', table: 'Events' };
  const { outbox } = openOutbox(t, { pool: (await emptyDatabase(t)).pool, ...place });
  await outbox.migrate();
  const events = [
    { payload: null },
    { payload: { at: new Date(0), gone: undefined }, headers: { a: 1 }, correlationId: 'c', destination: 'd' },
    { payload: '\0' },
    { payload: Buffer.from([0, 255]), deliverAt: new Date('2999-01-01') },
    { payload: Buffer.alloc(0) },
    { payload: undefined, payloadJson: '[1]' },
  ].map((fields) => event(7n, 1, { id: randomUUID(), ...fields }));

  const fake = createFakeOutbox();
  await fake.enqueue({}, events);
  const real = await outbox.transaction(({ client, enqueue }) => enqueue(events).then(() => enqueuedIn(client, place)));
  const comparable = ({ createdAt, payloadJson, ...rest }) => rest;
  assert.deepEqual(fake.events.map(comparable), real.map(comparable));
  assert.deepEqual([real[3].payload, real[3].deliverAt], [events[3].payload, events[3].deliverAt]);
});

test('the fake refuses what the real one refuses, in the same words', async (t) => {
  const { outbox, pool, commit } = await migratedOutbox(t);
  const fake = createFakeOutbox();
  const bad = [{ payload: 1n }, { payload: '{"a":1}' }, { type: '' }, { aggregateID: 1 }, { headers: { CC: 'x' } }];
  for (const events of bad.map((fields) => [event('a', 1), event('a', 2, fields)])) {
    const { message } = await commit(events).catch((error) => error);
    await assert.rejects(fake.enqueue({}, events), { code: 'INVALID_EVENT', message });
  }
  for (const handle of [pool, undefined]) {
    const { message } = await outbox.enqueue(handle, event('a', 1)).catch((error) => error);
    await assert.rejects(fake.enqueue(handle, event('a', 1)), { code: 'NOT_IN_TRANSACTION', message });
  }
  const id = await fake.enqueue({}, event('a', 1));
  await assert.rejects(fake.enqueue({}, [event('a', 2), event('a', 3, { id })]), outboxError('DUPLICATE_ID'));
  assert.deepEqual(idsOf(fake.events), [id]);
});

test("the fake's events and claims follow its transactions", async () => {
  const fake = createFakeOutbox({ client: { query: async () => 'stubbed' } });
  const message = { messageId: 1, queue: 'q' };
  let finished;
  const work = async ({ client, enqueue }) => {
    finished = client;
    assert.equal(await client.query(), 'stubbed');
    assert.equal(await fake.inbox.claim(client, message), true);
    const ids = [await enqueue(event('a', 1)), await fake.enqueue(client, event('a', 2))];
    assert.deepEqual(fake.events, []);
    return ids;
  };
  await assert.rejects(
    fake.transaction((tx) => work(tx).then(() => Promise.reject(new Error('undo')))),
    /undo/,
  );
  assert.deepEqual(await fake.transaction(work), idsOf(fake.events));
  assert.equal(await fake.inbox.claim({}, { ...message, messageId: '1' }), false);
  await assert.rejects(fake.enqueue(finished, event('a', 3)), outboxError('NOT_IN_TRANSACTION'));
  fake.clear();
  await fake.transaction(work);
});

test('the fake loads no driver and no binary, and importing the package loads no relay', async (t) => {
  const script = `
    import { createRequire } from 'node:module';
    import { createFakeOutbox } from 'pg-outbox-relay/testing';
    createOutbox();
    await createFakeOutbox().enqueue({}, ${JSON.stringify(event('a', 1))});
    const heavy = /\\.node$|node_modules|dist.(relay|binary|consumer|sinks|connection|adapters.libraries)/;
    console.log(Object.keys(createRequire(import.meta.url).cache).filter((path) => heavy.test(path)));`;
  assert.equal((await runScript(t, script)).stdout, '[]\n');
});
