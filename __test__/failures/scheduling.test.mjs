import assert from 'node:assert/strict';
import { describe, it } from 'node:test';
import { PermanentError } from 'pg-outbox-relay';
import { startProxy } from '../support/proxy.mjs';
import { named, scenario, scriptedSink, series } from '../support/scripted.mjs';
import { openRabbitMq } from '../support/sinks/rabbitmq.mjs';
import { until } from '../support/until.mjs';

const fromNow = (ms) => new Date(Date.now() + ms);
const HOUR_MS = 3_600_000;
const RARELY = { intervalMs: HOUR_MS };

describe('an event with deliverAt', { concurrency: true }, () => {
  it('takes a time as psql prints it', async (t) => {
    const { commit, sql } = await scenario(t);
    await commit(named('a:1', { deliverAt: '2130-01-31 09:00:00.123456+02' }));
    assert.deepEqual(await sql('SELECT deliver_at FROM outbox'), [
      { deliver_at: new Date('2130-01-31T07:00:00.123Z') },
    ]);
  });

  for (const writer of ['this outbox', 'plain SQL']) {
    it(`that ${writer} wrote arrives when it is due and not before, whatever intervalMs is`, async (t) => {
      const { commit, sql, start } = await scenario(t);
      let arrivedAt;
      const { sink, deliveries } = scriptedSink(() => {
        arrivedAt = new Date();
      });
      await start({ sink }, RARELY);
      const deliverAt = fromNow(700);
      const insert = `INSERT INTO outbox (aggregate_type, aggregate_id, type, payload, deliver_at)
                      VALUES ('Order', 'a', 'Reminder', '{"n": 1}', $1)`;
      await (writer === 'plain SQL' ? sql(insert, [deliverAt]) : commit(named('a:1', { deliverAt })));
      await deliveries(1);
      assert(arrivedAt >= deliverAt);
    });
  }

  it("holds up nothing, and joins the end of its aggregate's order when it is due", async (t) => {
    const { commit, write, relay, sql } = await scenario(t);
    const { sink, delivered } = scriptedSink();
    const draining = relay({ sink });
    await commit([named('a:1', { deliverAt: fromNow(2 * HOUR_MS) }), named('a:2', { deliverAt: fromNow(HOUR_MS) })]);
    await write('a:3');
    assert.deepEqual(await draining.drain(), { delivered: 1, failed: 0, remaining: 0 });

    await write('a:4');
    await sql("UPDATE outbox SET deliver_at = deliver_at - interval '3 hours'");
    await draining.drain();
    assert.deepEqual(delivered, ['a:3', 'a:4', 'a:2', 'a:1']);
  });

  it('keeps its order among those due at the same time, across batches and relays', async (t) => {
    const { commit, start } = await scenario(t);
    const { sink, delivered, deliveries } = scriptedSink();
    await Promise.all([start({ sink }), start({ sink })]);
    const deliverAt = fromNow(500);
    await commit(series('a', 1200).map((name) => named(name, { deliverAt })));
    await deliveries(1200);
    assert.deepEqual(delivered, series('a', 1200));
  });

  it('takes its place in the order while the broker is away', async (t) => {
    const { commit, write, start, sql } = await scenario(t);
    const { sink, received } = await openRabbitMq(t);
    const proxy = await startProxy(sink.url);
    t.after(proxy.stop);
    proxy.refuse();
    await start({ sink: { ...sink, url: proxy.url } });
    await commit(named('a:1', { deliverAt: fromNow(200) }));
    await until(async () => (await sql('SELECT FROM outbox WHERE deliver_at IS NULL')).length === 1, 'it to be due');
    await write('a:2');
    proxy.heal();
    await until(() => received.length === 2);
    assert.deepEqual(
      received.map(({ body }) => JSON.parse(body).n),
      [1, 2],
    );
  });

  it('waits behind a dead event of its aggregate', async (t) => {
    const { outbox, commit, relay, names, sql } = await scenario(t);
    const { sink, delivered } = scriptedSink((name) => name === 'a:2' && Promise.reject(new PermanentError('no')));
    await commit([named('a:1', { deliverAt: fromNow(HOUR_MS) }), named('a:2')]);
    await sql("UPDATE outbox SET deliver_at = deliver_at - interval '2 hours'");
    await relay({ sink }).drain();
    assert.deepEqual(await names({ state: 'waiting' }), ['a:1']);
    await outbox.discard({ state: 'dead' });
    await relay({ sink }).drain();
    assert.deepEqual(delivered, ['a:1']);
  });

  it('can be called off with discard', async (t) => {
    const { outbox, commit, names } = await scenario(t);
    const id = await commit(named('a:1', { deliverAt: fromNow(HOUR_MS) }));
    assert.equal(await outbox.discard({ id }), 1);
    assert.deepEqual(await names(), []);
  });

  it('shows as pending, with its age, once it is overdue and no relay is running', async (t) => {
    const { outbox, commit, sql } = await scenario(t);
    await commit(named('a:1', { deliverAt: fromNow(HOUR_MS) }));
    await sql("UPDATE outbox SET created_at = now() - interval '3 hours', deliver_at = now() - interval '2 hours'");
    const { pending, scheduled, oldestPendingAgeMs } = await outbox.status();
    assert.deepEqual([pending, scheduled, Math.round(oldestPendingAgeMs / HOUR_MS)], [1, 0, 2]);
  });
});
