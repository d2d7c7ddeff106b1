// What a handler does stays inside its one transaction, and what is stored for one message is never taken for another's.

import assert from 'node:assert/strict';
import { it } from 'node:test';
import { PermanentError } from 'pg-outbox-relay';
import { event, migratedOutbox, uniqueName } from '../support/fixture.mjs';
import { runNode } from '../support/node-script.mjs';
import { until } from '../support/until.mjs';
import { gate, message, onEveryInlet, QUICK_RETRIES, record, recordAndReply } from './scenario.mjs';

onEveryInlet('a handler is contained', (open) => {
  it('a branch that outlives its failed handler writes nothing', async (t) => {
    const { start, send, letters, effects } = await open(t);
    const failed = gate(t);
    let straggler;
    const handler = (each, context) => {
      straggler = failed.opened.then(() => record(each, context));
      return Promise.all([straggler, Promise.reject(new PermanentError('no'))]);
    };
    await start({ handler });
    await send('a:1');
    await until(async () => (await letters()).length === 1);
    failed.open();
    await assert.rejects(straggler, { code: 'NOT_IN_TRANSACTION' });
    assert.deepEqual(await effects(), []);
  });

  it('its own COMMIT is refused, so that half of its work cannot count as all', async (t) => {
    const { start, send, outbox, effects } = await open(t);
    const handler = async (each, context) => {
      await record(each, context);
      await context.client.query('COMMIT');
    };
    await start({ handler, maxAttempts: 2, ...QUICK_RETRIES });
    await send('a:1');
    const letter = await until(async () => (await outbox.inbox.list())[0]);
    assert.match(letter.error.message, /do not run COMMIT or ROLLBACK/);
    assert.deepEqual(await effects(), []);
  });

  it('messages that differ only in the header that holds their id are stored apart', async (t) => {
    const { start, send, letters } = await open(t);
    await start({ messageId: ({ headers }) => headers.own, handler: () => Promise.reject(new PermanentError('no')) });
    await send(['x', 'y', 'z'].map((own) => ({ id: 'shared', body: '{}', headers: { own } })));
    await until(async () => (await letters()).length === 3);
    assert.deepEqual((await letters()).sort(), ['x dead', 'y dead', 'z dead']);
  });

  it('a letter that is discarded between two attempts has no effect', async (t) => {
    const { start, send, letters, outbox, effects, untilEffects } = await open(t);
    let failure = new PermanentError('no');
    const handler = (each, context) => (each.id === 'a:1' ? Promise.reject(failure) : record(each, context));
    await start({ handler, retryDelayMs: 30_000 });
    await send('a:1', message('a:2'));
    await until(async () => (await letters()).length === 2);
    failure = new Error('not yet');
    await outbox.inbox.retry({ id: 'a:1' });
    await until(async () => (await letters()).includes('a:1 retrying'));
    assert.equal(await outbox.inbox.discard({ id: 'a:1' }), 1);
    await untilEffects(1);
    assert.deepEqual(await effects(), ['a:2']);
  });

  it('with no sink it takes that of a relay that was made after it, and no other may follow', async (t) => {
    const { outbox, from, sink, send, replies } = await open(t);
    const consumer = outbox.consumer({ from, handler: recordAndReply });
    outbox.relay({ sink });
    await consumer.start();
    await send('a:1');
    await until(() => replies().length === 1);
    assert.throws(() => outbox.relay({ sink: { type: 'rabbitmq', url: 'amqp://localhost' } }), /another sink/);
  });
});

it("a session whose consumer's queue does not exist is rolled back", async (t) => {
  const { outbox } = await migratedOutbox(t);
  const session = outbox.session({
    via: { type: 'rabbitmq', url: process.env.TEST_AMQP_URL, queue: uniqueName('typo') },
  });
  await assert.rejects(
    session.run(({ enqueue }) => enqueue(event(1, 1))),
    { code: 'QUEUE_MISSING' },
  );
  assert.equal((await outbox.status()).pending, 0);
});

it('relays and consumers that are no longer used are collected', async (t) => {
  const { url } = await migratedOutbox(t);
  const script = `
    const outbox = require('pg-outbox-relay').createOutbox();
    const make = async () => {
      const relay = outbox.relay({ sink: { type: 'handler', publish() {} } });
      await relay.drain();
      const consumer = outbox.consumer({ from: { type: 'rabbitmq', url: 'amqp://localhost', queue: 'q' }, handler() {} });
      return [new WeakRef(relay), new WeakRef(consumer)];
    };
    make().then(async (references) => {
      do {
        await new Promise((resolve) => setTimeout(resolve, 20));
        gc();
      } while (references.some((each) => each.deref()) && process.uptime() < 20);
      console.log(references.filter((each) => each.deref()).length);
    });`;
  const { stdout } = await runNode(t, ['--expose-gc', '-e', script], { DATABASE_URL: url });
  assert.equal(stdout.trim(), '0');
});
