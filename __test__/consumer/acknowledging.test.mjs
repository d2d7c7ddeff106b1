import assert from 'node:assert/strict';
import { it } from 'node:test';
import { PermanentError } from 'pg-outbox-relay';
import { openOutbox } from '../support/fixture.mjs';
import { heldHandler, NEVER_POLL, openClient } from '../support/outbox-checks.mjs';
import { until } from '../support/until.mjs';
import { message, onEveryInlet, QUICK_RETRIES, record, recordAndReply, reply } from './scenario.mjs';

/**
 * Shows that the one message sent so far is held back. A later message that enqueues nothing is handled meanwhile, and
 * the consumer asks the table about the held one again, which it does at least every 500 ms. So a wrong
 * acknowledgement has had its chance.
 */
async function assertHeldBack({ send, untilEffects, unacknowledged, sql }) {
  await untilEffects(1);
  await send('a:2');
  await untilEffects(2);
  const [{ now }] = await sql('SELECT now()::text');
  const active = `SELECT FROM pg_stat_activity WHERE datname = current_database()
    AND application_name LIKE 'pg-outbox-relay%' AND query_start > $1::timestamptz + interval '600 ms'`;
  await until(async () => (await sql(active, [now])).length > 0, 'the consumer to look at the table again');
  // A broker that acknowledges by position cannot let go of the second one either.
  assert((await unacknowledged()) >= 1, 'it was acknowledged');
}

const replyToFirst = (message, context) => (message.id === 'a:1' ? recordAndReply : record)(message, context);

onEveryInlet('a message is acknowledged', (open) => {
  it('only after the sink has confirmed its events', async (t) => {
    const scenario = await open(t);
    const { sink, release, called } = heldHandler(t);
    await scenario.send('a:1');
    await scenario.start({ sink, handler: replyToFirst });
    await called();
    await assertHeldBack(scenario);

    release();
    await scenario.acknowledged();
    assert.equal((await scenario.outbox.list({ state: 'delivered' })).length, 1);
  });

  it("not merely because another process holds its event's lane", async (t) => {
    const scenario = await open(t);
    const { url, sql, sink, commit, replies } = scenario;
    // The other relay keeps the lane while it waits to mark an earlier event of the same aggregate.
    await commit(reply(message('a:0')));
    const blocker = await openClient(t, url);
    await blocker.query('BEGIN; SELECT FROM outbox FOR UPDATE');
    await openOutbox(t, { connectionString: url }).outbox.relay({ sink }).start();
    const blocked = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    await until(async () => (await sql(blocked)).length > 0);
    await scenario.send('a:1');
    await scenario.start({ handler: replyToFirst });
    await assertHeldBack(scenario);

    await blocker.query('ROLLBACK');
    await scenario.acknowledged();
    assert.deepEqual([...new Set(replies())], ['a:0', 'a:1']);
  });

  it('only after a paused outbox is resumed', async (t) => {
    const scenario = await open(t);
    await scenario.outbox.pause();
    await scenario.send('a:1');
    const consumer = await scenario.start({ handler: replyToFirst });
    await assertHeldBack(scenario);
    await until(() => consumer.health().reason?.code === 'PAUSED');
    assert.deepEqual(scenario.replies(), []);

    await scenario.outbox.resume();
    await scenario.acknowledged();
    assert.deepEqual(scenario.replies(), ['a:1']);
  });

  it('while its events are retrying or wait behind one that is, and they are sent later in order', async (t) => {
    const { send, start, acknowledged, outbox, sink, replies } = await open(t);
    let broken = true;
    const publish = (event) => (broken ? Promise.reject(new Error('not yet')) : sink.publish(event));
    await send('a:1', 'a:2');
    await start({ sink: { type: 'handler', publish }, relay: QUICK_RETRIES, handler: recordAndReply });
    await acknowledged();
    const { retrying, waiting } = await outbox.status();
    assert.deepEqual({ retrying, waiting }, { retrying: 1, waiting: 1 });

    broken = false;
    await until(() => replies().length === 2);
    assert.deepEqual(replies(), ['a:1', 'a:2']);
  });

  it('when its event is dead, which is kept', async (t) => {
    const { send, start, acknowledged, outbox } = await open(t);
    const publish = () => Promise.reject(new PermanentError('never'));
    await send('a:1');
    await start({ sink: { type: 'handler', publish }, handler: recordAndReply });
    await acknowledged();
    assert.equal((await outbox.status()).dead, 1);
  });

  it('while its event is scheduled, and a later consumer sends that when it is due', async (t) => {
    const { send, start, acknowledged, outbox, replies, sql } = await open(t);
    const deliverAt = new Date(Date.now() + 3_600_000);
    await send('a:1');
    const first = await start({ handler: (message, { enqueue }) => enqueue(reply(message, { deliverAt })) });
    await acknowledged();
    await first.stop();
    assert.equal((await outbox.status()).scheduled, 1);
    assert.deepEqual(replies(), []);

    await start();
    await sql("UPDATE outbox SET deliver_at = now() + interval '200 ms'");
    await until(() => replies().length > 0);
    assert.deepEqual(replies(), ['a:1']);
  });

  it('once its events are delivered, also where delivered rows are deleted at once', async (t) => {
    const { send, start, acknowledged, outbox, replies, sql } = await open(t);
    await outbox.configure({ retentionMs: 0 });
    await send('a:1', 'a:1');
    await start({ handler: recordAndReply });
    await acknowledged();
    assert.deepEqual(replies(), ['a:1']);
    assert.deepEqual(await sql('SELECT id FROM outbox'), []);
  });

  it("with no sink of the consumer's own, after the sink of the outbox's relay has its events", async (t) => {
    const { send, start, acknowledged, outbox, sink, replies } = await open(t);
    await outbox.relay({ sink }).start(NEVER_POLL);
    await send('a:1');
    await start({ sink: undefined, handler: recordAndReply });
    await acknowledged();
    assert.deepEqual(replies(), ['a:1']);
  });
});
