import assert from 'node:assert/strict';
import { describe, it } from 'node:test';
import { RelayProcess } from '../support/faults/relay-process.mjs';
import { defer, emptyDatabase, openOutbox } from '../support/fixture.mjs';
import { startProxy } from '../support/proxy.mjs';
import { nameOf, scenario, scriptedSink, series } from '../support/scripted.mjs';
import { openRabbitMq } from '../support/sinks/rabbitmq.mjs';
import { until } from '../support/until.mjs';

const SERVERS = { database: 'DATABASE_UNAVAILABLE', broker: 'BROKER_UNAVAILABLE' };
/** Room for a loaded machine, on top of a deadline. */
const SLACK_MS = 8_000;

/** A relay that reaches each server through a proxy. One failed attempt would leave an event dead. */
async function behindProxies(t) {
  const context = await scenario(t);
  const queue = await openRabbitMq(t);
  const proxies = { database: await startProxy(context.url), broker: await startProxy(queue.sink.url) };
  defer(t, () => Promise.all([proxies.database.stop(), proxies.broker.stop()]));
  const sink = { ...queue.sink, url: proxies.broker.url };
  const { outbox } = openOutbox(t, { connectionString: proxies.database.url });
  const relay = outbox.relay({ sink, maxAttempts: 1 }).on('warning', (warning) => context.heard.push(warning));

  /** Waits for the table to be empty, and resolves to the first deliveries. */
  async function arrivals() {
    await context.reaches({ pending: 0, dead: 0 });
    await queue.settled();
    return [...new Set(queue.received.map(nameOf))];
  }
  return { ...context, ...queue, sink, proxies, relay, arrivals };
}

describe('a server that is away', { concurrency: true }, () => {
  for (const [server, code] of Object.entries(SERVERS)) {
    it(`the ${server}, silently gone: it is noticed and reported, and the relay reconnects`, async (t) => {
      const { relay, proxies, write, warned, arrivals } = await behindProxies(t);
      await relay.start();
      await write('a:1');
      await arrivals();
      assert(proxies[server].swallow() > 0);
      await write('a:2', 'a:3');
      await warned(code);
      assert.equal(relay.health().reason?.code, code);
      assert(proxies[server].stats.swallowedBytes > 0);

      proxies[server].heal();
      assert.deepEqual(await arrivals(), series('a', 3));
    });

    it(`the ${server}, down: the relay backs off, warns once, stays alive and charges no attempt`, async (t) => {
      const { relay, proxies, write, heard, sessions, arrivals } = await behindProxies(t);
      await relay.start();
      assert.deepEqual(relay.health(), { alive: true, delivering: true });
      const began = performance.now();
      assert(proxies[server].refuse() > 0);
      await write(series('a', 3));
      await until(() => proxies[server].stats.refused >= 10);
      assert(performance.now() - began > 500, 'it reconnects without backing off');
      const { alive, delivering, reason } = relay.health();
      assert.deepEqual([alive, delivering, reason?.code], [true, false, code]);
      assert.deepEqual(
        heard.map((warning) => warning.code),
        [code],
      );
      await until(async () => (await sessions('xact_start IS NOT NULL')).length === 0, 'no open transaction');

      proxies[server].heal();
      assert.deepEqual(await arrivals(), series('a', 3));
      await until(() => relay.health().delivering);
    });

    it(`the ${server}, unreachable from the first: drain() rejects, and start() warns and rides it out`, async (t) => {
      const { relay, proxies, write, warned, arrivals } = await behindProxies(t);
      await write(series('a', 3));
      proxies[server].refuse();
      await assert.rejects(relay.drain(), { name: 'OutboxError', code });
      await relay.start();
      assert.equal(relay.health().reason?.code, code);
      assert((await warned(code)).message.includes(new URL(proxies[server].url).host));

      proxies[server].heal();
      assert.deepEqual(await arrivals(), series('a', 3));
    });
  }

  it('stop() meets its deadline while confirms are withheld, nothing counts as delivered, and Node exits', async (t) => {
    const { outbox, url, sink, proxies, write, received, arrivals } = await behindProxies(t);
    const relay = await RelayProcess.start(t, url, { sink });
    await write('a:1');
    await arrivals();
    proxies.broker.swallow('replies');
    await write('a:2');
    await until(() => received.length === 2);

    const began = performance.now();
    await relay.stop({ timeoutMs: 1_000 });
    assert(performance.now() - began < 1_000 + SLACK_MS);
    await until(() => !relay.isRunning, 'the process to exit', SLACK_MS);
    assert.deepEqual(await relay.exited, [0, null]);
    assert.equal((await outbox.status()).pending, 1);
  });

  it('stop() meets its deadline while the database is silent, and Node exits', async (t) => {
    const { sink, proxies } = await behindProxies(t);
    const relay = await RelayProcess.start(t, proxies.database.url, { sink });
    proxies.database.swallow();
    await until(() => proxies.database.stats.swallowedBytes > 0);

    const began = performance.now();
    await relay.stop({ timeoutMs: 1_000 });
    assert(performance.now() - began < 1_000 + SLACK_MS);
    await until(() => !relay.isRunning, 'the process to exit', SLACK_MS);
    assert.deepEqual(await relay.exited, [0, null]);
  });

  it('is told apart from what waiting cannot mend, on which start() rejects', async (t) => {
    const { url, pool } = await emptyDatabase(t);
    const { sink } = scriptedSink();
    const wrong = (address) => Object.assign(new URL(address), { password: 'not-the-password' }).href;
    const { outbox } = openOutbox(t, { pool });
    const relay = outbox.relay({ sink });
    await assert.rejects(relay.start(), { code: 'SCHEMA_MISSING', message: /migrate/ });
    assert.deepEqual([relay.health().alive, relay.health().reason.code], [false, 'STOPPED']);

    await outbox.migrate();
    const stranger = openOutbox(t, { connectionString: wrong(url) }).outbox;
    await assert.rejects(stranger.relay({ sink }).start(), { code: 'DATABASE_REFUSED' });
    const refused = outbox.relay({ sink: { type: 'rabbitmq', url: wrong(process.env.TEST_AMQP_URL) } });
    await assert.rejects(refused.start(), { code: 'BROKER_REFUSED' });
    assert.throws(() => outbox.relay({ sink, maxAttempts: 0 }), { code: 'INVALID_OPTION' });

    await relay.start();
    assert.deepEqual(relay.health(), { alive: true, delivering: true });
    await relay.stop();
    assert.deepEqual([relay.health().alive, relay.health().reason.code], [false, 'STOPPED']);
  });
});
