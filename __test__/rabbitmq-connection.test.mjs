import assert from 'node:assert/strict';
import { test } from 'node:test';
import { inspect } from 'node:util';
import amqp from 'amqplib';
import { defer, event, migratedOutbox } from './support/fixture.mjs';
import { outboxError } from './support/outbox-checks.mjs';
import { startProxy } from './support/proxy.mjs';
import { startRabbitMq } from './support/servers/rabbitmq.mjs';
import { openRabbitMq } from './support/sinks/rabbitmq.mjs';
import { until } from './support/until.mjs';

const AMQP_URL = process.env.TEST_AMQP_URL;
const { host, hostname, port, username, password } = new URL(AMQP_URL);
const SECRET = 'hunter2';
const ONE_DELIVERED = { delivered: 1, failed: 0, remaining: 0 };

const percentEncoded = (text) => Buffer.from(text).toString('hex').replace(/../g, '%$&');
const withLogin = (url, login) => Object.assign(new URL(url), login).href;

const URL_FORMS = {
  'no credentials, which means guest': `amqp://${host}`,
  'a trailing slash': `${AMQP_URL}/`,
  'an encoded virtual host': `${AMQP_URL}/%2F`,
  'encoded credentials': `amqp://${percentEncoded(username)}:${percentEncoded(password)}@${host}`,
  'tuning and unknown parameters': `${AMQP_URL}?heartbeat=30&frameMax=131072&channelMax=10&connection_timeout=1`,
  'heartbeats turned off': `${AMQP_URL}?heartbeat=0`,
  'a host name': `amqp://${username}:${password}@localhost:${port}`,
  'an object': { protocol: 'amqp', hostname, port: Number(port), username, password, vhost: '/' },
};

async function deadNode(t) {
  const proxy = await startProxy(AMQP_URL);
  defer(t, () => proxy.stop());
  proxy.refuse();
  return proxy;
}

test('an address that amqplib takes works for the relay', async (t) => {
  const { sink } = await openRabbitMq(t);
  const { outbox, commit } = await migratedOutbox(t);
  for (const [name, url] of Object.entries(URL_FORMS)) {
    await t.test(name, async () => {
      await (await amqp.connect(url)).close();
      await commit(event('a', 1));
      assert.deepEqual(await outbox.relay({ sink: { ...sink, url } }).drain(), ONE_DELIVERED);
    });
  }
});

test("a list of a cluster's nodes gets past a dead first one", async (t) => {
  const { sink } = await openRabbitMq(t);
  const dead = await deadNode(t);
  const { outbox, commit } = await migratedOutbox(t);
  for (const url of [[dead.url, AMQP_URL], `${dead.url},${AMQP_URL}`]) {
    await commit(event('a', 1));
    assert.deepEqual(await outbox.relay({ sink: { ...sink, url } }).drain(), ONE_DELIVERED);
  }
  assert(dead.stats.refused > 0);
});

test('what the broker refuses for good makes start reject', { concurrency: true }, async (t) => {
  const { sink } = await openRabbitMq(t);
  const { outbox } = await migratedOutbox(t);
  const cases = {
    'a wrong password': [{ url: withLogin(AMQP_URL, { password: SECRET }) }, /ACCESS_REFUSED/],
    'a missing virtual host': [{ url: `${AMQP_URL}/nowhere` }, /nowhere/],
    'an exchange that may not be declared': [{ exchange: 'amq.reserved' }, /amq\.reserved/],
  };
  const check = ([name, [options, pattern]]) =>
    t.test(name, async () => {
      const relay = outbox.relay({ sink: { ...sink, ...options } });
      const error = await relay.start().catch((error) => error);
      outboxError('BROKER_REFUSED', pattern)(error);
      assert(!inspect(error).includes(SECRET), 'the error shows the password');
      assert.equal(relay.health().alive, false);
    });
  await Promise.all(Object.entries(cases).map(check));
});

test('an unreachable broker is a warning at start, and nothing that is said of it shows the password', async (t) => {
  const dead = await deadNode(t);
  const { outbox, commit, warnings } = await migratedOutbox(t);
  await commit(event('a', 1));
  const relay = outbox.relay({ sink: { type: 'rabbitmq', url: withLogin(dead.url, { password: SECRET }) } });
  const heard = [];
  relay.on('warning', (warning) => heard.push(warning));

  const drainError = await relay.drain().catch((error) => error);
  outboxError('BROKER_UNAVAILABLE')(drainError);
  await relay.start();
  outboxError('BROKER_UNAVAILABLE', new RegExp(new URL(dead.url).host))(await until(() => heard[0], 'a warning'));

  const said = inspect([drainError, heard, warnings, relay.health(), relay], { depth: null });
  assert(!said.includes(SECRET), said);
});

test('a URL that cannot be read is refused without being quoted', async (t) => {
  const { outbox } = await migratedOutbox(t);
  assert.throws(
    () => outbox.relay({ sink: { type: 'rabbitmq', url: `amqp://app:${SECRET}#@${host}` } }),
    (error) => outboxError('INVALID_OPTION', /%23/)(error) && !inspect(error).includes(SECRET),
  );
});

test('a virtual host that AMQP cannot carry is refused as an option', async (t) => {
  const { outbox } = await migratedOutbox(t);
  for (const vhost of ['a%00b', 'x'.repeat(256)]) {
    const sink = { type: 'rabbitmq', url: `${AMQP_URL}/${vhost}` };
    assert.throws(() => outbox.relay({ sink }), outboxError('INVALID_OPTION', /virtual host/));
  }
});

test('a backlog is drained through the few channels that a broker may allow', async (t) => {
  const broker = await startRabbitMq({ config: { channel_max: 4 } });
  defer(t, () => broker.stop());
  const { outbox, commit } = await migratedOutbox(t);
  await commit(Array.from({ length: 3000 }, (_, n) => event(n, 1)));
  const sink = { type: 'rabbitmq', url: broker.url, unroutable: 'drop' };
  assert.deepEqual(await outbox.relay({ sink }).drain(), { delivered: 3000, failed: 0, remaining: 0 });
});
