import assert from 'node:assert/strict';
import { test } from 'node:test';
import { defer, event, migratedOutbox, uniqueName } from './support/fixture.mjs';
import { runScript } from './support/node-script.mjs';
import { idsOf } from './support/outbox-checks.mjs';
import { startProxy } from './support/proxy.mjs';
import { openRabbitMq } from './support/sinks/rabbitmq.mjs';
import { until } from './support/until.mjs';

async function setUp(t, options) {
  const broker = await openRabbitMq(t, options);
  const fixture = await migratedOutbox(t);
  /** Sends one event through a sink with these options, and resolves to the message. */
  const send = async (event, sinkOptions) => {
    const id = await fixture.commit(event);
    const result = await fixture.outbox.relay({ sink: { ...broker.sink, ...sinkOptions } }).drain();
    assert.deepEqual(result, { delivered: 1, failed: 0, remaining: 0 });
    return until(() => broker.received.find((message) => message.id === id), 'the message');
  };
  return { ...broker, ...fixture, send };
}

test('a message is the payload and nothing else, persistent, with the event in its properties', async (t) => {
  const { send, sql, exchange } = await setUp(t);
  const { body, fields, properties } = await send(event(7, 1, { headers: { tenant: 'a' }, correlationId: 'request' }));
  const [stored] = await sql('SELECT id, floor(extract(epoch FROM created_at))::float8 AS seconds FROM outbox');

  assert.equal(body.toString(), '{"n":1}');
  assert.deepEqual([fields.exchange, fields.routingKey], [exchange, 'OrderChanged']);
  assert.deepEqual(JSON.parse(JSON.stringify(properties)), {
    messageId: stored.id,
    type: 'OrderChanged',
    contentType: 'application/json',
    timestamp: stored.seconds,
    correlationId: 'request',
    deliveryMode: 2,
    headers: { aggregate_type: 'Order', aggregate_id: '7', tenant: 'a' },
  });
});

test('the content type tells JSON from bytes, however the JSON was stored', async (t) => {
  const { send } = await setUp(t);
  const contentTypeOf = async (payload) => (await send(event('a', 1, { payload }))).properties.contentType;
  assert.equal(await contentTypeOf('\0'), 'application/json');
  assert.equal(await contentTypeOf(Buffer.from('{}')), 'application/octet-stream');
});

test('the routing key follows the template, unless the event has a destination', async (t) => {
  const { send } = await setUp(t);
  for (const [routingKey, fields, expected] of [
    ['{aggregateType}.{aggregateId}.{type}', {}, 'Order.7.OrderChanged'],
    ['shop.{type}.{type}', {}, 'shop.OrderChanged.OrderChanged'],
    ['fixed', {}, 'fixed'],
    ['', {}, ''],
    ['{aggregateId}', { aggregateId: '{type}' }, '{type}'],
    ['shop.{type}', { destination: 'audit.{type}' }, 'audit.{type}'],
  ]) {
    assert.equal((await send(event(7, 1, fields), { routingKey })).fields.routingKey, expected);
  }
});

test('an existing exchange is used as it is, whatever its kind', async (t) => {
  const { send, channel, queue } = await setUp(t);
  const exchange = uniqueName('fanout');
  await channel.assertExchange(exchange, 'fanout', { durable: false, autoDelete: true });
  await channel.bindQueue(queue, exchange, 'ignored');
  assert.equal((await send(event('a', 1), { exchange })).fields.exchange, exchange);
});

test("the default exchange, '', delivers straight to a queue", async (t) => {
  const { send, queue } = await setUp(t, { bindings: [] });
  assert.equal((await send(event('a', 1, { destination: queue }), { exchange: '' })).fields.exchange, '');
});

test('a missing exchange is declared at start, as a durable topic exchange', async (t) => {
  const { outbox, sink, channel } = await setUp(t);
  const exchange = uniqueName('missing');
  defer(t, () => channel.deleteExchange(exchange));
  await outbox.relay({ sink: { ...sink, exchange } }).start();

  await assert.doesNotReject(channel.checkExchange(exchange));
  // The broker refuses a declaration that differs from what is there.
  await assert.doesNotReject(channel.assertExchange(exchange, 'topic', { durable: true }));
});

test('with no sink, a relay sends to the exchange "events" at AMQP_URL', async (t) => {
  const { url, sink, channel, queue, received, settled, commit } = await setUp(t, { bindings: [] });
  const type = uniqueName('Type');
  await channel.assertExchange('events', 'topic');
  await channel.bindQueue(queue, 'events', type);
  const id = await commit(event('a', 1, { type }));

  await runScript(t, 'await createOutbox().relay().drain();', { DATABASE_URL: url, AMQP_URL: sink.url });
  await settled();
  assert.deepEqual(idsOf(received), [id]);
});

test('an event that the broker has taken, but not confirmed, is not marked as processed', async (t) => {
  const { outbox, sink, commit, sql, received } = await setUp(t);
  const proxy = await startProxy(sink.url);
  defer(t, () => proxy.stop());
  const relay = outbox.relay({ sink: { ...sink, url: proxy.url } });
  await relay.start();
  const pending = () => sql('SELECT id FROM outbox WHERE processed_at IS NULL');
  await commit(event('a', 0));
  await until(async () => (await pending()).length === 0, 'a first delivery');

  proxy.swallow('replies');
  const id = await commit(event('a', 1));
  await until(() => received.length === 2 && proxy.stats.swallowedBytes > 0, 'the confirm to be lost');
  await relay.stop({ timeoutMs: 200 });
  assert.deepEqual(await pending(), [{ id }]);
});
