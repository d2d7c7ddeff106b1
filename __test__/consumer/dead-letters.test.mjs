import assert from 'node:assert/strict';
import { it } from 'node:test';
import { PermanentError } from 'pg-outbox-relay';
import { openOutbox } from '../support/fixture.mjs';
import { inlets } from '../support/inlets/index.mjs';
import { openKafka } from '../support/inlets/kafka.mjs';
import { openClient, outboxError } from '../support/outbox-checks.mjs';
import { until } from '../support/until.mjs';
import {
  message,
  onEveryInlet,
  only,
  QUICK_RETRIES,
  record,
  recordAndReply,
  reply,
  scenario,
  series,
} from './scenario.mjs';

/** Options whose handler fails on the messages in `broken`, for as long as they are in it. */
function failingOn(...names) {
  const broken = new Set(names);
  const handler = (message, context) =>
    broken.has(message.id) ? Promise.reject(new Error('the card was declined')) : recordAndReply(message, context);
  return { broken, options: { ...QUICK_RETRIES, maxAttempts: 3, handler } };
}

onEveryInlet('a dead letter', (open) => {
  it('is kept whole with its error after maxAttempts', async (t) => {
    const { send, start, acknowledged, outbox, queue, warnings } = await open(t);
    await send(message('a:1', { correlationId: 'request-7', headers: { tenant: 'acme' } }));
    await start(failingOn('a:1').options);
    await acknowledged();

    const [letter, ...others] = await outbox.inbox.list();
    const expected = {
      id: 'a:1',
      queue,
      state: 'dead',
      attempts: 3,
      type: 'OrderChanged',
      aggregateType: 'Order',
      aggregateId: 'a',
      payload: { n: 1 },
      headers: { tenant: 'acme' },
      correlationId: 'request-7',
    };
    assert.deepEqual([letter, ...others], [{ ...letter, ...expected }]);
    assert.equal(letter.error.code, 'HANDLER_FAILED');
    assert.match(letter.error.message, /declined/);
    assert.match(warnings.at(-1), /MESSAGE_DEAD.*a:1/);
  });

  it('is acknowledged only once it is stored', async (t) => {
    const { send, start, acknowledged, unacknowledged, letters, url, sql } = await open(t);
    const blocker = await openClient(t, url);
    await sql(`CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql
      AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
      CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON outbox_letters INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hold()`);
    await blocker.query('SELECT pg_advisory_lock(1)');
    await send('a:1');
    await start(failingOn('a:1').options);
    const committing = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'";
    await until(async () => (await sql(committing)).length > 0);
    assert.equal(await unacknowledged(), 1);

    await blocker.query('SELECT pg_advisory_unlock(1)');
    await acknowledged();
    assert.deepEqual(await letters(), ['a:1 dead']);
  });

  it('comes of a PermanentError at once', async (t) => {
    const { send, start, acknowledged, outbox } = await open(t);
    await send('a:1');
    await start({ handler: () => Promise.reject(new PermanentError('no such customer')) });
    await acknowledged();
    const [{ state, attempts, error }] = await outbox.inbox.list();
    assert.deepEqual([state, attempts, error.code], ['dead', 1, 'PERMANENT_ERROR']);
  });

  it("holds its aggregate's later messages, also after a restart, until a retry handles all in order", async (t) => {
    const { send, start, acknowledged, outbox, effects, replies, letters } = await open(t);
    const { broken, options } = failingOn('a:2');
    await send(series('a', 3), series('b', 2));
    const first = await start(options);
    await acknowledged();
    await first.stop();
    await start(options);
    await send('a:2', 'a:3', 'a:4');
    await acknowledged();
    assert.deepEqual((await effects()).sort(), ['a:1', 'b:1', 'b:2']);
    assert.deepEqual(await letters(), ['a:2 dead', 'a:3 waiting', 'a:4 waiting']);
    assert.deepEqual((await outbox.status()).inbox, { dead: 1, retrying: 0, waiting: 2 });

    broken.clear();
    assert.equal(await outbox.inbox.retry({ state: 'dead' }), 1);
    await send(series('a', 20).slice(4));
    await until(() => only('a', replies()).length === 20);
    assert.deepEqual(only('a', await effects()), series('a', 20));
    assert.deepEqual(only('a', replies()), series('a', 20));
    await until(async () => (await letters()).length === 0);
  });

  it("holds nothing back with onDead: 'continue', and can still be retried", async (t) => {
    const { send, start, acknowledged, outbox, effects, untilEffects, letters } = await open(t);
    const { broken, options } = failingOn('a:2');
    await send(series('a', 4));
    await start({ ...options, onDead: 'continue' });
    await acknowledged();
    assert.deepEqual(await letters(), ['a:2 dead']);

    broken.clear();
    await outbox.inbox.retry({ id: 'a:2' });
    await untilEffects(4);
    assert.deepEqual(await effects(), ['a:1', 'a:3', 'a:4', 'a:2']);
  });

  it('stays discarded when its producer sends it again', async (t) => {
    const { send, start, acknowledged, outbox, effects } = await open(t);
    const { broken, options } = failingOn('a:1');
    await start(options);
    await send('a:1').then(acknowledged);
    await outbox.inbox.discard({ id: 'a:1' });
    broken.clear();
    await send('a:1', 'a:2').then(acknowledged);
    assert.deepEqual(await effects(), ['a:2']);
  });

  it('lets its aggregate go on when another process discards it', async (t) => {
    const { send, start, acknowledged, effects, untilEffects, url } = await open(t);
    await send(series('a', 3));
    await start(failingOn('a:1').options);
    await acknowledged();

    assert.equal(await openOutbox(t, { connectionString: url }).outbox.inbox.discard({ id: 'a:1' }), 1);
    await untilEffects(2);
    assert.deepEqual(await effects(), ['a:2', 'a:3']);
  });

  it('gets a fresh count of attempts from a retry, and dies again if they fail', async (t) => {
    const { send, start, acknowledged, outbox, letters } = await open(t);
    const attempts = [];
    await send('a:1', 'a:2');
    const handler = ({ attempt }) => Promise.reject(new Error(`failure ${attempts.push(attempt)}`));
    await start({ ...QUICK_RETRIES, maxAttempts: 2, handler });
    await acknowledged();

    await outbox.inbox.retry({ id: 'a:1' });
    await until(async () => /failure 4/.test((await outbox.inbox.list())[0].error.message));
    assert.deepEqual(attempts, [1, 2, 1, 2]);
    assert.deepEqual(await letters(), ['a:1 dead', 'a:2 waiting']);
  });

  it('is not yet dead while it has a long wait for its retry, which the database keeps', async (t) => {
    const { send, start, acknowledged, outbox, effects, untilEffects, letters } = await open(t);
    const { broken, options } = failingOn('a:1');
    await send('a:1', 'a:2');
    await start({ ...options, retryDelayMs: 3_600_000, maxRetryDelayMs: 3_600_000 });
    await acknowledged();
    assert.deepEqual(await letters(), ['a:1 retrying', 'a:2 waiting']);

    broken.clear();
    assert.equal(await outbox.inbox.retry({ state: 'retrying' }), 1);
    await untilEffects(2);
    assert.deepEqual(await effects(), ['a:1', 'a:2']);
  });

  it('is found by filters and pages, and changed only by an action that names an id or a state', async (t) => {
    const { send, start, acknowledged, outbox, letters } = await open(t);
    const { inbox } = outbox;
    const consumer = await start(failingOn('a:1', 'b:1').options);
    await send('a:1', 'a:2');
    await acknowledged();
    await send(message('b:1', { type: 'OrderCancelled' }));
    await acknowledged();
    await consumer.stop();

    assert.deepEqual(await letters({ state: 'dead' }), ['a:1 dead', 'b:1 dead']);
    assert.deepEqual(await letters({ aggregateType: 'Order', aggregateId: 'a' }), ['a:1 dead', 'a:2 waiting']);
    assert.deepEqual(await letters({ type: 'OrderCancelled' }), ['b:1 dead']);
    assert.deepEqual(await letters({ queue: 'another' }), []);
    const [{ cursor }] = await inbox.list({ limit: 1 });
    assert.deepEqual(await letters({ after: cursor, limit: 1 }), ['a:2 waiting']);

    await assert.rejects(inbox.retry({}), outboxError('INVALID_OPTION', /id or a state/));
    await assert.rejects(inbox.discard({ aggregateId: 'a' }), outboxError('INVALID_OPTION', /id or a state/));
    assert.equal(await inbox.retry({ state: 'dead', dryRun: true }), 2);
    assert.equal(await inbox.discard({ id: ['a:1', 'a:2', 'unknown'], dryRun: true }), 2);
    assert.deepEqual((await outbox.status()).inbox, { dead: 2, retrying: 0, waiting: 1 });
    assert.equal(await inbox.discard({ id: ['a:1', 'a:2'] }), 2);
    assert.deepEqual(await letters(), ['b:1 dead']);
  });
});

it('a letter that was discarded or handled does not come back when Kafka hands it out again', async (t) => {
  const inlet = await openKafka(t, { partitions: 1 });
  const { send, start, acknowledged, outbox, effects, untilEffects, letters } = await scenario(t, inlet);
  await send('slow:1', 'bad:1', 'bad:2', { body: '{}' });
  const handler = (each, context) => {
    if (each.id === 'bad:1') throw new PermanentError('no');
    if (each.id === 'slow:1') throw new Error('not yet');
    return record(each, context);
  };
  const first = await start({ handler, ...QUICK_RETRIES, maxAttempts: 1e6 });
  await until(async () => (await letters()).length === 3);
  await outbox.inbox.discard({ id: 'bad:1' });
  await outbox.inbox.retry({ state: 'dead' });
  await untilEffects(2);
  await until(async () => (await letters()).length === 0);
  await first.stop();

  const before = await effects();
  await start();
  await acknowledged();
  assert.deepEqual([await effects(), await letters()], [[...before, 'slow:1'], []]);
});

it("a letter's error has the name of an error with no message, and the cause of one that has a cause", async (t) => {
  const { send, start, acknowledged, outbox } = await scenario(t, await inlets[0].open(t));
  class InsufficientFunds extends Error {}
  const errors = [new InsufficientFunds(), new Error('fetch failed', { cause: new Error('connect ECONNREFUSED') })];
  await start({ handler: () => Promise.reject(errors.shift()), maxAttempts: 1, onDead: 'continue' });
  await send('a:1', 'a:2').then(acknowledged);
  assert.deepEqual(
    (await outbox.inbox.list()).map(({ error }) => error.message),
    ['the handler failed: InsufficientFunds', 'the handler failed: fetch failed: connect ECONNREFUSED'],
  );
});

it('a payload that a handler cannot enqueue stays out of the letter and the warnings', async (t) => {
  const { send, start, acknowledged, outbox, warnings } = await scenario(t, await inlets[0].open(t));
  const payload = { secretKey: {} };
  payload.secretKey.back = payload;
  await start({ handler: (each, { enqueue }) => enqueue(reply(each, { payload })), maxAttempts: 1 });
  await send('a:1').then(acknowledged);
  const [{ error }] = await outbox.inbox.list();
  assert.match(error.message, /circular/);
  assert.doesNotMatch([error.message, ...warnings].join(), /secretKey/);
});
