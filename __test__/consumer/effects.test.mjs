import assert from 'node:assert/strict';
import { it } from 'node:test';
import { openOutbox, openPool } from '../support/fixture.mjs';
import { until } from '../support/until.mjs';
import { gate, message, onEveryInlet, only, record, recordAndReply, reply, series, spread } from './scenario.mjs';

onEveryInlet('a consumer', (open) => {
  it('has one effect and sends one event for each message, however many copies come', async (t) => {
    const { send, start, acknowledged, effects, replies, warnings } = await open(t);
    const names = spread('order', 30);
    await send(names.flatMap((name) => [name, name]));
    await start({ handler: recordAndReply });
    await acknowledged();
    await send(names);
    await acknowledged();

    assert.deepEqual((await effects()).sort(), names.toSorted());
    assert.deepEqual(replies().sort(), names.toSorted());
    assert.deepEqual(warnings, []);
  });

  it('has one effect when copies are handled at the same moment', async (t) => {
    const { send, start, acknowledged, effects, sql } = await open(t);
    const copyWaits = () =>
      sql("SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'");
    // Copies that are alike to the byte may take turns before they reach the database.
    await send([1, 2].map((copy) => message('a:1', { headers: { copy } })));
    await start({
      ordering: 'none',
      async handler(message, context) {
        await until(async () => (await copyWaits()).length > 0);
        await record(message, context);
      },
    });
    await acknowledged();
    assert.deepEqual(await effects(), ['a:1']);
  });

  it('gives the handler a message that is shaped like an event', async (t) => {
    const { send, start } = await open(t);
    const seen = [];
    const body = '{"big":9223372036854775807,"list":[null]}';
    await send(message('a:1', { body, correlationId: 'request-7', headers: { tenant: 'acme' } }));
    await start({ handler: (message) => seen.push(message) });

    const { createdAt, destination, position, ...rest } = await until(() => seen[0]);
    assert.deepEqual(rest, {
      id: 'a:1',
      type: 'OrderChanged',
      aggregateType: 'Order',
      aggregateId: 'a',
      payload: JSON.parse(body),
      payloadJson: body,
      headers: { tenant: 'acme' },
      correlationId: 'request-7',
      attempt: 1,
    });
    assert(createdAt.getTime() > 0);
    assert.equal(typeof destination, 'string');
  });

  it("sends the handler's events with no relay, and they inherit the correlationId", async (t) => {
    const { send, start, acknowledged, received, outbox, sql, queue } = await open(t);
    await send(message('a:1', { correlationId: 'request-7' }));
    await start({
      async handler(message, { client, enqueue }) {
        await enqueue([reply(message), reply(message, { correlationId: 'its own' })]);
        await outbox.enqueue(client, reply(message));
      },
    });
    await acknowledged();

    assert.deepEqual(
      received.map(({ correlationId }) => correlationId),
      ['request-7', 'its own', 'request-7'],
    );
    const rows = await sql('SELECT DISTINCT inbox_queue, inbox_message_id FROM outbox WHERE processed_at IS NOT NULL');
    assert.equal(rows.length, 1);
    assert.equal(rows[0].inbox_message_id, 'a:1');
    assert(rows[0].inbox_queue.startsWith(queue));
  });

  it('passes no correlationId on to the next transaction on the same connection', async (t) => {
    const { send, start, acknowledged, received, url } = await open(t);
    const { outbox, commit } = openOutbox(t, { pool: openPool(t, { connectionString: url, max: 1 }) });
    await send(message('a:1', { correlationId: 'request-7' }), 'a:2');
    await start({ handler: recordAndReply }, outbox);
    await acknowledged();
    await commit(reply(message('a:3')));

    await until(() => received.length === 3);
    assert.deepEqual(
      received.map(({ correlationId }) => correlationId),
      ['request-7', undefined, undefined],
    );
  });

  it('keeps order and sends no duplicates with a relay beside it', async (t) => {
    const { send, start, acknowledged, effects, replies, sink, pool } = await open(t);
    const aggregates = ['a', 'b', 'c', 'd', 'e', 'f'];
    const relay = openOutbox(t, { pool }).outbox.relay({ sink });
    await relay.start({ intervalMs: 5 });
    await send(aggregates.flatMap((aggregate) => series(aggregate, 25)));
    const consumer = await start({ handler: recordAndReply });
    await acknowledged();
    await Promise.all([consumer.stop(), relay.stop()]);

    for (const aggregate of aggregates) {
      assert.deepEqual(only(aggregate, await effects()), series(aggregate, 25));
      assert.deepEqual(only(aggregate, replies()), series(aggregate, 25));
    }
  });

  it("handles an aggregate's messages one at a time, while other aggregates go on", async (t) => {
    const { send, start, acknowledged, effects, untilEffects } = await open(t);
    const slow = gate(t);
    await send(series('a', 10), series('b', 10));
    await start({
      concurrency: 2,
      async handler(message, context) {
        if (message.id === 'a:1') await slow.opened;
        await record(message, context);
      },
    });
    await untilEffects(10);
    assert.deepEqual(await effects(), series('b', 10));

    slow.open();
    await acknowledged();
    assert.deepEqual(only('a', await effects()), series('a', 10));
  });

  for (const [title, options, names, expected] of [
    ['runs as many handlers as `concurrency`, and no more', { concurrency: 3 }, spread('order', 30), 3],
    ['leaves half of the pool to the rest of the service', {}, spread('order', 30), 5],
    ["runs one aggregate's handlers together with ordering 'none'", { ordering: 'none' }, series('a', 30), 5],
  ]) {
    it(title, async (t) => {
      const { send, start, acknowledged, sql } = await open(t);
      const held = gate(t);
      let [running, most] = [0, 0];
      await send(names);
      await start({
        ...options,
        async handler(message, context) {
          most = Math.max(most, ++running);
          await held.opened;
          await record(message, context);
          running -= 1;
        },
      });
      await until(() => running >= expected);
      await sql('SELECT');
      held.open();
      await acknowledged();
      assert.equal(most, expected);
    });
  }
});
