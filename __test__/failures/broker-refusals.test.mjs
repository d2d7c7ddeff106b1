// What takes a broker of its own: a size limit, permissions and an alarm.

import assert from 'node:assert/strict';
import { after, before, describe, it } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { RelayProcess } from '../support/faults/relay-process.mjs';
import { NO_RETRIES, named, nameOf, scenario, series, spread } from '../support/scripted.mjs';
import { startRabbitMq } from '../support/servers/rabbitmq.mjs';
import { openRabbitMq } from '../support/sinks/rabbitmq.mjs';
import { until } from '../support/until.mjs';

const SIZE_LIMIT = 65_536;

let server;
before(async () => {
  server = await startRabbitMq({ config: { max_message_size: SIZE_LIMIT } });
});
after(() => server.stop());

describe('a channel that the broker closes without naming the message', { concurrency: true }, () => {
  it('one event over the size limit among 1,000 is dead with its reason, 999 arrive once, and the CPU idles', async (t) => {
    const { outbox, commit, reaches, url } = await scenario(t);
    const { sink, received, settled } = await openRabbitMq(t, { url: server.url });
    const events = spread('a', 1000).map((name) => named(name));
    events[500].payload.padding = 'x'.repeat(SIZE_LIMIT);
    const ids = await commit(events);
    const relay = await RelayProcess.start(t, url, { sink });
    await reaches({ pending: 0, dead: 1 });

    const { cpuMs } = await relay.usage();
    const began = performance.now();
    await sleep(1_000);
    const share = ((await relay.usage()).cpuMs - cpuMs) / (performance.now() - began);
    assert(share < 0.25, `it used ${share} of a core`);

    await settled();
    assert.deepEqual(received.map(({ id }) => id).toSorted(), ids.toSpliced(500, 1).toSorted());
    const [{ id, attempts, error }] = await outbox.list({ state: 'dead' });
    assert.deepEqual([id, attempts, error.code], [ids[500], 1, 'UNSENDABLE']);
    assert.match(error.message, new RegExp(`larger than .*${SIZE_LIMIT}`));
  });

  it('only the events that topic permissions forbid are charged, and they arrive once allowed', async (t) => {
    const { outbox, commit, relay, names, warned } = await scenario(t);
    const { sink, exchange, received, settled } = await openRabbitMq(t, { url: server.url });
    await server.ctl('set_topic_permissions', 'guest', exchange, '^Order', '.*');
    const all = spread('a', 60);
    const forbidden = [all[7], all[40]];
    await commit(all.map((name) => named(name, forbidden.includes(name) && { type: 'Secret' })));
    const draining = relay({ sink, ...NO_RETRIES });
    assert.deepEqual(await draining.drain(), { delivered: 58, failed: 2, remaining: 2 });
    assert.deepEqual(await names({ state: 'retrying' }), forbidden);
    assert.match((await warned('NACKED')).message, /topic 'Secret'/);

    await server.ctl('clear_topic_permissions', 'guest', exchange);
    await outbox.retry({ state: 'retrying' });
    assert.deepEqual(await draining.drain(), { delivered: 2, failed: 0, remaining: 0 });
    await settled();
    assert.deepEqual(new Set(received.map(nameOf)), new Set(all));
  });
});

describe('a resource alarm', () => {
  it('is reported, charges no attempt, holds no transaction open, and makes no duplicate', async (t) => {
    const { write, start, warned, reaches, sessions, sql } = await scenario(t);
    const { sink, received, settled } = await openRabbitMq(t, { url: server.url });
    const relay = await start({ sink, maxAttempts: 1 });
    await server.alarm(true);
    await write(series('a', 5));
    await warned('BROKER_BLOCKED');
    const { alive, delivering, reason } = relay.health();
    assert.deepEqual([alive, delivering, reason?.code], [true, false, 'BROKER_BLOCKED']);
    await until(async () => (await sessions('xact_start IS NOT NULL')).length === 0, 'the pass to end');
    assert.deepEqual(await sql('SELECT FROM outbox WHERE processed_at IS NOT NULL'), []);

    await server.alarm(false);
    await reaches({ pending: 0, dead: 0 });
    await settled();
    assert.deepEqual(received.map(nameOf), series('a', 5));
    await until(() => relay.health().delivering);
  });
});
