import assert from 'node:assert/strict';
import { describe, it } from 'node:test';
import { defer, uniqueName } from '../support/fixture.mjs';
import { NO_RETRIES, named, nameOf, only, QUICK_RETRIES, scenario, series, spread } from '../support/scripted.mjs';
import { openRabbitMq } from '../support/sinks/rabbitmq.mjs';
import { until } from '../support/until.mjs';

async function arrived({ received, settled }) {
  await settled();
  return received.map(nameOf);
}

describe('an unroutable event', { concurrency: 4 }, () => {
  it('waits for a queue, so that a consumer that binds late gets everything, in order', async (t) => {
    const { write, start, warned, reaches } = await scenario(t);
    const broker = await openRabbitMq(t, { bindings: [] });
    await write(series('a', 5), series('b', 5));
    await start({ sink: broker.sink, ...QUICK_RETRIES });
    const { message } = await warned('UNROUTABLE');
    for (const part of ['routing key "OrderChanged"', broker.exchange, 'Bind a queue', '{ drop: [types] }', "'drop'"]) {
      assert(message.includes(part), `${message} lacks ${part}`);
    }
    await reaches({ retrying: 2, waiting: 8 });

    await broker.bind('#');
    await reaches({ pending: 0 });
    const names = await arrived(broker);
    assert.deepEqual([only('a', names), only('b', names)], [series('a', 5), series('b', 5)]);
  });

  it('is told apart from the routable ones of its batch', async (t) => {
    const { outbox, commit, relay, names, reaches, start } = await scenario(t);
    const broker = await openRabbitMq(t, { bindings: ['Wanted'] });
    const all = spread('a', 600);
    const unwanted = all.filter((_, n) => n % 3 === 0 || n % 7 === 0);
    await commit(all.map((name) => named(name, { type: unwanted.includes(name) ? 'Unwanted' : 'Wanted' })));
    await relay({ sink: broker.sink, ...NO_RETRIES }).drain();
    assert.deepEqual(await names({ state: 'retrying', limit: 600 }), unwanted);
    assert.equal((await arrived(broker)).length, all.length - unwanted.length);

    await broker.bind('Unwanted');
    await outbox.retry({ state: 'retrying' });
    await start({ sink: broker.sink });
    await reaches({ pending: 0 });
    assert.deepEqual((await arrived(broker)).toSorted(), all.toSorted());
  });

  it("counts as delivered with unroutable: 'drop', in silence", async (t) => {
    const { commit, relay, heard } = await scenario(t);
    const broker = await openRabbitMq(t, { bindings: ['Wanted'] });
    await commit([named('a:1', { type: 'Unwanted' }), named('a:2', { type: 'Wanted' })]);
    const result = await relay({ sink: { ...broker.sink, unroutable: 'drop' } }).drain();
    assert.deepEqual(result, { delivered: 2, failed: 0, remaining: 0 });
    assert.deepEqual(await arrived(broker), ['a:2']);
    assert.deepEqual(heard, []);
  });

  it('is dropped only if its type is in the drop list, and a listed type that has a queue arrives', async (t) => {
    const { commit, relay, names } = await scenario(t);
    const broker = await openRabbitMq(t, { bindings: ['Bound'] });
    await commit(['Listed', 'Bound', 'Unlisted'].map((type) => named(`${type}:1`, { type })));
    await relay({ sink: { ...broker.sink, unroutable: { drop: ['Listed', 'Bound'] } }, ...NO_RETRIES }).drain();
    assert.deepEqual(await names({ state: 'pending' }), ['Unlisted:1']);
    assert.deepEqual(await arrived(broker), ['Bound:1']);
  });

  it('is dead after maxAttempts, like a nacked one', async (t) => {
    const { outbox, write, start, reaches } = await scenario(t);
    const { sink } = await openRabbitMq(t, { bindings: [] });
    await write('a:1');
    await start({ sink, maxAttempts: 2, ...QUICK_RETRIES });
    await reaches({ dead: 1 });
    const [{ attempts, error }] = await outbox.list();
    assert.deepEqual([attempts, error.code], [2, 'UNROUTABLE']);
  });
});

describe('a change on the broker', { concurrency: true }, () => {
  it("a full queue nacks the second of an aggregate's five events: nothing overtakes it, and others flow", async (t) => {
    const { commit, write, start, warned, reaches } = await scenario(t);
    const broker = await openRabbitMq(t, { bindings: ['OrderChanged'] });
    const { channel, exchange } = broker;
    const full = uniqueName('full');
    await channel.assertQueue(full, { maxLength: 1, overflow: 'reject-publish' });
    defer(t, () => channel.deleteQueue(full));
    await channel.bindQueue(full, exchange, 'Narrow');
    channel.sendToQueue(full, Buffer.from('ballast'));
    await until(async () => (await channel.checkQueue(full)).messageCount === 1);

    const ids = await commit(series('a', 5).map((name) => named(name, name === 'a:2' && { type: 'Narrow' })));
    await start({ sink: broker.sink, ...QUICK_RETRIES });
    assert.equal((await warned('NACKED')).eventId, ids[1]);
    await write(spread('other', 100));
    await reaches({ pending: 4, retrying: 1 });
    const meanwhile = await arrived(broker);
    assert.deepEqual([only('a', meanwhile), meanwhile.length], [['a:1'], 101]);

    await channel.purgeQueue(full);
    await reaches({ pending: 0 });
    assert.deepEqual(only('a', await arrived(broker)), ['a:1', 'a:3', 'a:4', 'a:5']);
    assert.equal((await channel.get(full, { noAck: true })).properties.messageId, ids[1]);
  });

  it('a deleted exchange is declared again, and its events wait for a new binding', async (t) => {
    const { write, start, warned, reaches } = await scenario(t);
    const broker = await openRabbitMq(t);
    await start({ sink: broker.sink, ...QUICK_RETRIES });
    await broker.channel.deleteExchange(broker.exchange);
    await write(series('a', 3));
    assert.match((await warned('BROKER_UNAVAILABLE')).message, /exchange is gone/);
    await warned('UNROUTABLE');

    await broker.bind('#');
    await reaches({ pending: 0 });
    assert.deepEqual(await arrived(broker), series('a', 3));
  });
});
