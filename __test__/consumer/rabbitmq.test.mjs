import assert from 'node:assert/strict';
import { describe, it } from 'node:test';
import amqp from 'amqplib';
import { defer, uniqueName } from '../support/fixture.mjs';
import { openRabbitMq } from '../support/inlets/rabbitmq.mjs';
import { outboxError } from '../support/outbox-checks.mjs';
import { startProxy } from '../support/proxy.mjs';
import { until } from '../support/until.mjs';
import { gate, message, only, record, recordAndReply, reply, restartUntilDead, scenario, series } from './scenario.mjs';

const open = async (t, options) => scenario(t, await openRabbitMq(t, options));

function exchangeName(t, channel) {
  const exchange = uniqueName('exchange');
  defer(t, () => channel.deleteExchange(exchange));
  return exchange;
}

describe("a consumer's RabbitMQ queue", { concurrency: 4 }, () => {
  it('is declared with its exchange and bindings', async (t) => {
    const { from, queue, channel, start, effects, untilEffects } = await open(t, { declare: false });
    const exchange = exchangeName(t, channel);
    const bindings = [{ exchange, routingKey: ['order.*', 'refund'] }];
    await start({ from: { ...from, bindings, queueType: 'quorum' }, concurrency: 1 });
    for (const key of ['unbound', 'order.created', 'refund']) {
      channel.publish(exchange, key, Buffer.from('{}'), { messageId: key });
    }
    await untilEffects(2);

    assert.deepEqual((await effects()).sort(), ['order.created', 'refund']);
    // The broker refuses a declaration that differs from what is there.
    await channel.assertQueue(queue, { durable: true, arguments: { 'x-queue-type': 'quorum' } });
    await channel.assertExchange(exchange, 'topic', { durable: true });
  });

  it('is used untouched if it exists, whatever the options say', async (t) => {
    const queueArguments = { 'x-max-length': 50 };
    const { from, queue, channel, send, start, acknowledged, effects } = await open(t, { queueArguments });
    await send('a:1');
    await start({ from: { ...from, queueType: 'quorum', singleActiveConsumer: true } });
    await acknowledged();
    assert.deepEqual(await effects(), ['a:1']);
    await channel.assertQueue(queue, { arguments: queueArguments });
  });

  it('that is missing and not described fails the start, by name', async (t) => {
    const { start, queue } = await open(t, { declare: false });
    await assert.rejects(start(), outboxError('QUEUE_MISSING', new RegExp(queue)));
  });

  it('that is deleted is reported, and consumed again once it is back', async (t) => {
    const { queue, channel, send, start, acknowledged, effects } = await open(t);
    const consumer = await start();
    await channel.deleteQueue(queue);
    await until(() => consumer.health().reason?.code === 'QUEUE_MISSING');

    await channel.assertQueue(queue);
    await send('a:1');
    await acknowledged();
    assert.deepEqual(await effects(), ['a:1']);
    assert(consumer.health().delivering);
  });

  it('hands out no more than `prefetch` messages at a time', async (t) => {
    const { queue, channel, send, start, count } = await open(t);
    const held = gate(t);
    await send(series('a', 10));
    await start({ prefetch: 3, handler: () => held.opened });
    await until(() => count(queue).delivered >= 3);
    assert.equal((await channel.checkQueue(queue)).messageCount, 7);
  });

  it('with singleActiveConsumer keeps order across consumers, also when the active one stops', async (t) => {
    const { from, send, start, acknowledged, effects } = await open(t, { declare: false });
    const held = gate(t);
    const handledBy = [];
    const named = (name) => ({
      from: { ...from, singleActiveConsumer: true },
      prefetch: 5,
      async handler(message, context) {
        handledBy.push(name);
        if (message.id === 'a:10') await held.opened;
        await record(message, context);
      },
    });
    const first = await start(named('first'));
    await start(named('second'));
    await send(series('a', 20));
    await until(() => handledBy.length === 10);
    const stopped = first.stop();
    await until(() => !first.health().alive);
    held.open();
    await stopped;
    await acknowledged();

    assert.deepEqual(await effects(), series('a', 20));
    assert.deepEqual(handledBy, [...Array(10).fill('first'), ...Array(10).fill('second')]);
  });

  it('with a delivery limit drops neither a message that kills the process nor those behind it', async (t) => {
    const queueArguments = { 'x-queue-type': 'quorum', 'x-delivery-limit': 3 };
    const opened = await open(t, { queueArguments });
    const { send, acknowledged, letters } = opened;
    await send(series('poison', 3));
    await restartUntilDead(opened, { victim: 'poison:1', dieAt: 'claimed' });
    await acknowledged();
    assert.deepEqual(await letters(), ['poison:1 dead', 'poison:2 waiting', 'poison:3 waiting']);
  });

  it('whose connection is cut again and again loses nothing, repeats nothing and keeps order', async (t) => {
    const { from, send, start, acknowledged, effects, replies, warnings } = await open(t);
    const proxy = await startProxy(from.url);
    defer(t, () => proxy.stop());
    let cuts = 0;
    await send(series('a', 30), series('b', 30));
    await start({
      from: { ...from, url: proxy.url },
      async handler(message, context) {
        await recordAndReply(message, context);
        if (['a:5', 'a:15', 'a:25'].includes(message.id)) cuts += proxy.cut();
      },
    });
    await until(async () => (await effects()).length >= 60);
    await acknowledged();

    assert(cuts > 0);
    assert.match(warnings[0], /BROKER_UNAVAILABLE/);
    for (const aggregate of ['a', 'b']) {
      assert.deepEqual(only(aggregate, await effects()), series(aggregate, 30));
      assert.deepEqual(only(aggregate, replies()), series(aggregate, 30));
    }
  });

  it('shares a message and a database with another queue, and each handler runs once with its own events', async (t) => {
    const other = await openRabbitMq(t);
    const { from, send, start, acknowledged, effects, received } = await open(t);
    for (const [name, source] of Object.entries({ billing: from, shipping: other.from })) {
      async function handler(message, context) {
        await record({ id: name }, context);
        await context.enqueue(reply(message, { type: name }));
      }
      await start({ from: source, handler });
    }
    const copies = Array(2).fill({ id: 'shared', aggregateType: 'Order', aggregateId: 'a', body: '{}' });
    await Promise.all([send(copies), other.send(copies)]);
    await Promise.all([acknowledged(), other.acknowledged()]);

    assert.deepEqual((await effects()).sort(), ['billing', 'shipping']);
    assert.deepEqual(received.map(({ type }) => type).sort(), ['billing', 'shipping']);
  });

  it("with no sink has the handler's events sent to the same broker", async (t) => {
    const { channel, send, start, acknowledged } = await open(t);
    const type = uniqueName('Paid');
    const { queue } = await channel.assertQueue('', { exclusive: true });
    await channel.assertExchange('events', 'topic');
    await channel.bindQueue(queue, 'events', type);
    await send('a:1');
    await start({ sink: undefined, handler: (message, { enqueue }) => enqueue(reply(message, { type })) });
    await acknowledged();
    assert.equal((await channel.get(queue)).content.toString(), '{"cause":"a:1"}');
  });

  it('with no sink and nothing to send opens no connection for publishing', async (t) => {
    const { from, send, start, acknowledged } = await open(t);
    const proxy = await startProxy(from.url);
    defer(t, () => proxy.stop());
    await send('a:1', 'a:1');
    await start({ from: { ...from, url: proxy.url }, sink: undefined });
    await acknowledged();
    assert.equal(proxy.stats.accepted, 1);
  });

  it('is not held up by a message whose headers are nested a hundred deep', async (t) => {
    const { send, start, effects, untilEffects } = await open(t);
    let deep = 'bottom';
    for (let depth = 0; depth < 100; depth++) deep = depth % 2 ? { deep } : [deep];
    await send(message('a:1', { headers: { deep } }), 'a:2');
    await start();
    await untilEffects(2);
    assert.deepEqual(await effects(), series('a', 2));
  });

  for (const property of ['messageId', 'correlationId']) {
    it(`is not held up by a message whose ${property} is not UTF-8`, async (t) => {
      const { queue, send, start, effects, letters, warnings } = await open(t);
      await sendWithBinary(property, queue);
      await send('a:1');
      await start();

      await until(async () => {
        assert.doesNotMatch(warnings.join('\n'), /BROKER_|INTERNAL/);
        return (await effects()).length + (await letters()).length === 2;
      });
      assert((await effects()).includes('a:1'));
    });
  }
});

/** AMQP allows any bytes there. amqplib takes only text, so a placeholder is overwritten on its way out. */
async function sendWithBinary(property, queue) {
  const placeholder = '<binary>';
  const model = await amqp.connect(process.env.TEST_AMQP_URL);
  const channel = await model.createConfirmChannel();
  const { stream } = model.connection;
  const write = stream.write.bind(stream);
  let overwritten = false;
  stream.write = (chunk, ...rest) => {
    const at = chunk.indexOf(placeholder);
    if (at >= 0) overwritten = Boolean(chunk.fill(0xff, at, at + placeholder.length));
    return write(chunk, ...rest);
  };
  channel.sendToQueue(queue, Buffer.from('{}'), { messageId: 'binary', [property]: placeholder });
  await channel.waitForConfirms();
  await model.close();
  assert(overwritten);
}
