import assert from 'node:assert/strict';
import { describe, it } from 'node:test';
import { defer, openOutbox } from '../support/fixture.mjs';
import { openRabbitMq } from '../support/inlets/rabbitmq.mjs';
import { openClient, outboxError } from '../support/outbox-checks.mjs';
import { startProxy } from '../support/proxy.mjs';
import { startRabbitMq } from '../support/servers/rabbitmq.mjs';
import { until } from '../support/until.mjs';
import { gate, message, recordAndReply, scenario } from './scenario.mjs';

/** A control message is acknowledged after its events are sent, so `served` is the moment to look at them. */
async function open(t, options) {
  const opened = await scenario(t, await openRabbitMq(t, options));
  const { outbox, from, count, controlQueue } = opened;
  return {
    ...opened,
    session: outbox.session({ via: from }),
    controls: () => count(controlQueue),
    served: (sessions) =>
      until(() => count(controlQueue).acknowledged >= sessions, `${sessions} sessions to be served`),
  };
}

const order = (name) => (transaction) => recordAndReply(message(name), transaction);

describe('a session', { concurrency: 4 }, () => {
  it('rolls back while the broker is blocked, and works again afterwards', async (t) => {
    const broker = await startRabbitMq();
    defer(t, () => broker.stop());
    const { session, start, effects, replies } = await open(t, { url: broker.url });
    await until(() => session.run(order('a:1')).then(() => true, isBrokerTrouble));
    await broker.alarm(true);
    await assert.rejects(session.run(order('a:2')), { code: /^BROKER_/, message: /rolled back/ });

    await broker.alarm(false);
    await until(() => session.run(order('a:3')).then(() => true, isBrokerTrouble));
    await start();
    await until(() => replies().length >= 2);
    assert.deepEqual(await effects(), ['a:1', 'a:3']);
    assert.deepEqual(replies(), ['a:1', 'a:3']);
  });

  for (const [fault, what] of [
    ['swallow', 'silent'],
    ['refuse', 'down'],
  ]) {
    it(`rolls back while the broker is ${what}, and works again afterwards`, async (t) => {
      const { outbox, from, effects } = await open(t);
      const proxy = await startProxy(from.url);
      defer(t, () => proxy.stop());
      const session = outbox.session({ via: { ...from, url: proxy.url } });
      await session.run(order('a:1'));
      assert.equal(proxy[fault](), 1);
      await assert.rejects(session.run(order('a:2')), outboxError('BROKER_UNAVAILABLE', /rolled back/));
      assert.equal((await outbox.status()).pending, 1);

      proxy.heal();
      proxy.cut();
      await session.run(order('a:3'));
      assert.deepEqual(await effects(), ['a:1', 'a:3']);
    });
  }

  it('resolves to its result, and a consumer that starts later sends its events without its handler', async (t) => {
    const { session, start, served, effects, replies } = await open(t);
    assert.equal(await session.run((transaction) => order('a:1')(transaction).then(() => 42)), 42);
    await session.close();
    await start();
    await served(1);
    assert.deepEqual([await effects(), replies()], [['a:1'], ['a:1']]);
  });

  for (const [dieAt, when, announced, expected] of [
    ['enqueued', 'before the control message leaves nothing', 0, []],
    ['announced', 'between the control message and the commit leaves nothing', 1, []],
    ['committed', 'after the commit has its event sent', 1, ['a:1']],
  ]) {
    it(`that is killed ${when}`, async (t) => {
      const { spawn, session, start, served, controls, effects, replies } = await open(t);
      await start();
      await spawn('session-process.mjs', { id: 'a:1', dieAt }).killed;
      await served(announced);
      assert.deepEqual(replies(), expected);

      await session.run(order('a:2'));
      await served(announced + 1);
      assert.deepEqual(await effects(), [...expected, 'a:2']);
      assert.deepEqual(replies(), [...expected, 'a:2']);
      assert.deepEqual(controls(), { delivered: 0, acknowledged: announced + 1, returned: 0 });
    });
  }

  for (const [ending, statement, expected] of [
    ['commits', 'NULL', ['b:1', 'a:1']],
    ['fails to commit', 'RAISE EXCEPTION $$refused$$', ['b:1']],
  ]) {
    it(`that is still open is waited for without requeueing, holds up no other, and then ${ending}`, async (t) => {
      const { session, start, served, controls, replies, sql, url } = await open(t);
      await sql(`CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_advisory_xact_lock(1); ${statement}; RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON effects INITIALLY DEFERRED
        FOR EACH ROW WHEN (NEW.id = 'a:1') EXECUTE FUNCTION hold()`);
      const blocker = await openClient(t, url);
      await blocker.query('SELECT pg_advisory_lock(1)');
      await start();
      const slow = Promise.allSettled([session.run(order('a:1'))]);
      await until(() => controls().delivered === 1);
      await session.run(order('b:1'));
      await served(1);
      assert.deepEqual(controls(), { delivered: 1, acknowledged: 1, returned: 0 });

      await blocker.query('SELECT pg_advisory_unlock(1)');
      assert.equal((await slow)[0].status, expected.includes('a:1') ? 'fulfilled' : 'rejected');
      await served(2);
      assert.deepEqual(replies(), expected);
    });
  }

  it('whose work throws, or swallows an SQL error, is rolled back and sends no control message', async (t) => {
    const { session, effects, outbox, channel, controlQueue } = await open(t);
    await session.run(order('a:1'));
    const failure = new Error('out of stock');
    await assert.rejects(
      session.run((transaction) => order('a:2')(transaction).then(() => Promise.reject(failure))),
      failure,
    );
    const swallowing = session.run(async (transaction) => {
      await order('a:3')(transaction);
      await transaction.client.query('SELECT 1 / 0').catch(() => {});
    });
    await assert.rejects(swallowing, outboxError('TRANSACTION_ABORTED'));

    assert.deepEqual(await effects(), ['a:1']);
    assert.equal((await outbox.status()).pending, 1);
    assert.equal((await channel.checkQueue(controlQueue)).messageCount, 1);
  });

  it('that enqueues nothing does not need the broker', async (t) => {
    const { outbox, from, effects } = await open(t);
    const proxy = await startProxy(from.url);
    defer(t, () => proxy.stop());
    const session = outbox.session({ via: { ...from, url: proxy.url } });
    await session.run(({ client }) => client.query("INSERT INTO effects (id) VALUES ('quiet')"));
    assert.deepEqual([await effects(), proxy.stats.accepted], [['quiet'], 0]);
  });

  it("keeps its control message off the consumer's own queue, and declares a deleted control queue again", async (t) => {
    const { session, channel, queue, controlQueue } = await open(t);
    await session.run(order('a:1'));
    await channel.deleteQueue(controlQueue);
    await session.run(order('a:2'));
    assert.equal((await channel.checkQueue(queue)).messageCount, 0);
    assert.equal((await channel.checkQueue(controlQueue)).messageCount, 1);
  });

  it('runs many transactions at once, and each event is sent once', async (t) => {
    const { from, url, start, served, replies } = await open(t);
    const session = openOutbox(t, { connectionString: url }).outbox.session({ via: from });
    const names = Array.from({ length: 60 }, (_, n) => `order${n}:1`);
    await start();
    await Promise.all(names.map((name) => session.run(order(name))));
    await served(names.length);
    assert.deepEqual(replies().sort(), names.toSorted());
  });

  it('is closed after its running transactions, and refuses new ones', async (t) => {
    const { session, effects } = await open(t);
    const held = gate(t);
    const running = session.run((transaction) => held.opened.then(() => order('a:1')(transaction)));
    const closed = session.close();
    await assert.rejects(session.run(order('a:2')), outboxError('CLOSED'));
    held.open();
    await closed;
    assert.deepEqual(await effects(), ['a:1']);
    await running;
  });

  it('lets Node exit unaided, even if it is not closed', async (t) => {
    const { spawn, effects } = await open(t);
    assert.equal((await spawn('session-process.mjs', { id: 'a:1' }).exited).stderr, '');
    assert.deepEqual(await effects(), ['a:1']);
  });
});

function isBrokerTrouble(error) {
  assert.match(error.code, /^BROKER_/);
}
