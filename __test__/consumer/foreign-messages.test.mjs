import assert from 'node:assert/strict';
import { it } from 'node:test';
import { PermanentError } from 'pg-outbox-relay';
import { inlets } from '../support/inlets/index.mjs';
import { until } from '../support/until.mjs';
import { message, onEveryInlet, QUICK_RETRIES, record, recordAndReply, scenario } from './scenario.mjs';

const NOT_UTF8 = Buffer.from([0xff, 0x00, 0xfe]);

onEveryInlet("another producer's message", (open) => {
  it('needs nothing but an id, and its address stands in for its type', async (t) => {
    const { send, start, acknowledged } = await open(t);
    const seen = [];
    await send({ id: 'bare', body: '[1]' }, { id: 'bare', body: '[1]' });
    await start({ handler: (message) => seen.push(message) });
    await acknowledged();

    const [{ type, destination, aggregateId, headers, payload, correlationId }] = seen;
    assert.equal(seen.length, 1);
    assert.equal(type, destination);
    assert.deepEqual([aggregateId, headers, payload, correlationId], ['', {}, [1], undefined]);
  });

  it('whose body is not JSON is given as bytes, also after it has been a dead letter', async (t) => {
    const { send, start, acknowledged, outbox } = await open(t);
    const bodies = [Buffer.from('<order/>'), NOT_UTF8, Buffer.from('{"cut":')];
    const seen = [];
    await send(bodies.map((body, n) => ({ id: String(n), body })));
    await start({
      handler({ id, payload, payloadJson }) {
        if (seen.push([id, payload, payloadJson]) <= bodies.length) throw new PermanentError('not now');
      },
    });
    await acknowledged();
    await outbox.inbox.retry({ state: 'dead' });
    await until(() => seen.length === 2 * bodies.length);

    const expected = bodies.map((body, n) => [String(n), body, undefined]);
    const byId = ([a], [b]) => a - b;
    assert.deepEqual(seen.slice(0, bodies.length).sort(byId), expected);
    assert.deepEqual(seen.slice(bodies.length).sort(byId), expected);
  });

  it("is told from its copies by the messageId function, or by the broker's id where that finds none", async (t) => {
    const { send, start, acknowledged, effects } = await open(t);
    const numbered = '{"number":7}';
    await send({ body: numbered }, { id: 'ignored', body: numbered }, { id: 'fallback', body: '{}' });
    await start({ messageId: ({ payload }) => payload.number });
    await acknowledged();
    assert.deepEqual((await effects()).sort(), ['7', 'fallback']);
  });

  it('on which the messageId function throws is a dead letter with that error', async (t) => {
    const { send, start, acknowledged, outbox } = await open(t);
    await send({ body: 'null' });
    await start({ ...QUICK_RETRIES, maxAttempts: 2, messageId: ({ payload }) => payload.number });
    await acknowledged();
    assert.match((await outbox.inbox.list({ state: 'dead' }))[0].error.message, /number/);
  });

  it('with no id is a dead letter that says why, and an operator can have it handled', async (t) => {
    const { send, start, acknowledged, outbox, effects, untilEffects } = await open(t);
    await send({ body: '{}' }, { body: '{}' });
    await start();
    await acknowledged();
    const letters = await outbox.inbox.list({ state: 'dead' });
    assert.equal(letters.length, 2);
    for (const { error } of letters) {
      assert.equal(error.code, 'MISSING_ID');
      assert.match(error.message, /no id/);
    }
    assert.deepEqual(await effects(), []);

    await outbox.inbox.retry({ id: letters[0].id });
    await untilEffects(1);
    assert.deepEqual(await effects(), [letters[0].id]);
  });

  it('may have any text in its id, and its events are still sent before it is acknowledged', async (t) => {
    const { send, start, acknowledged, replies } = await open(t);
    const ids = ["'); SELECT 1; --", "back\\slash\\'", '$1 $&', 'nul\0', 'nul\0\0', '注文😀', 'x'.repeat(255)];
    await send([...ids, ...ids].map((id) => message('a:1', { id })));
    await start({
      handler: ({ id }, { enqueue }) =>
        enqueue({ aggregateType: 'Payment', aggregateId: 'a', type: 'Paid', payload: { cause: id } }),
    });
    await acknowledged();
    assert.deepEqual(replies(), ids);
  });

  it('with NUL in its fields and in its error can be stored, found and discarded', async (t) => {
    const { send, start, acknowledged, outbox } = await open(t);
    const odd = { id: 'i\0d', type: 't\0', aggregateType: 'O\0', aggregateId: 'a\0', headers: { note: 'h\0' } };
    await send({ ...odd, body: '"\\u0000"' });
    await start({ handler: ({ payload }) => Promise.reject(new PermanentError(`bad ${payload} \ud83d`)) });
    await acknowledged();

    const [{ id, type, aggregateId, headers, payload }] = await outbox.inbox.list({ id: odd.id });
    assert.deepEqual([type, aggregateId, headers, payload], [odd.type, odd.aggregateId, odd.headers, '\0']);
    assert.equal(await outbox.inbox.discard({ id }), 1);
  });

  it("with a correlationId that no event could carry does not fail its handler's enqueue", async (t) => {
    const { send, start, acknowledged, received } = await open(t);
    await send(message('a:1', { correlationId: 'nul\0' }));
    await start({ maxAttempts: 1, handler: recordAndReply });
    await acknowledged();
    assert.deepEqual(
      received.map(({ correlationId }) => correlationId),
      [undefined],
    );
  });

  it('with no aggregate holds nothing back when it is dead', async (t) => {
    const { send, start, acknowledged, effects, letters } = await open(t);
    await start({
      handler: (message, context) =>
        message.id === 'bad' ? Promise.reject(new PermanentError('no')) : record(message, context),
    });
    await send({ id: 'bad', body: '{}' });
    await acknowledged();
    await send({ id: 'good', body: '{}' });
    await acknowledged();
    assert.deepEqual([await effects(), await letters()], [['good'], ['bad dead']]);
  });
});

it('an AMQP timestamp is read in seconds, or in thousandths, millionths or billionths of them', async (t) => {
  const { start, channel, queue } = await scenario(t, await inlets[0].open(t));
  const times = [];
  await start({ handler: ({ createdAt }) => times.push(createdAt.getTime()) });
  for (const unit of [1, 1e3, 1e6, 1e9]) {
    channel.sendToQueue(queue, Buffer.from('{}'), { messageId: `${unit}`, timestamp: 2 ** 31 * unit });
  }
  await until(() => times.length === 4);
  assert.deepEqual(times, Array(4).fill(2 ** 31 * 1000));
});
