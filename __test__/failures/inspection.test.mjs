import assert from 'node:assert/strict';
import { describe, it } from 'node:test';
import { PermanentError } from 'pg-outbox-relay';
import { NO_RETRIES, named, nameOf, scenario, scriptedSink, spread } from '../support/scripted.mjs';

const HOUR_MS = 3_600_000;

/** Events in every state, with no relay running. An event's aggregate is named after the state of its first. */
async function everyState(t) {
  const context = await scenario(t);
  const { commit, write, relay } = context;
  const { sink } = scriptedSink((name) => {
    if (name === 'dead:1') throw new PermanentError('never');
    if (name === 'retrying:1') throw new Error('not now');
  });
  await write('delivered:1', 'delivered:2', 'dead:1', 'dead:2', 'retrying:1', 'retrying:2', 'retrying:3');
  await relay({ sink, ...NO_RETRIES }).drain();
  const deliverAt = new Date(Date.now() + HOUR_MS);
  await commit(named('scheduled:1', { deliverAt }));
  await commit([named('ready:1', { type: 'Paid' }), named('ready:2', { aggregateType: 'Invoice' })]);
  return { ...context, deliverAt };
}

describe('status()', { concurrency: true }, () => {
  it('of an empty table has nothing to alert on', async (t) => {
    const { outbox } = await scenario(t);
    assert.deepEqual(await outbox.status(), {
      pending: 0,
      retrying: 0,
      waiting: 0,
      scheduled: 0,
      dead: 0,
      estimated: false,
      oldestPendingAgeMs: 0,
      paused: false,
      retentionMs: 7 * 24 * HOUR_MS,
      inboxRetentionMs: 7 * 24 * HOUR_MS,
      inbox: { dead: 0, retrying: 0, waiting: 0 },
    });
  });

  it('counts each state, with no relay running', async (t) => {
    const { outbox } = await everyState(t);
    const { pending, retrying, waiting, scheduled, dead } = await outbox.status();
    assert.deepEqual([pending, retrying, waiting, scheduled, dead], [6, 1, 3, 1, 1]);
  });

  it('gives the age of the oldest pending event, whatever it is waiting for', async (t) => {
    const { outbox, sql } = await everyState(t);
    const age = async (state, hours) => {
      const [{ id }] = await outbox.list({ state });
      await sql("UPDATE outbox SET created_at = now() - $2 * interval '1 hour' WHERE id = $1", [id, hours]);
      return Math.round((await outbox.status()).oldestPendingAgeMs / HOUR_MS);
    };
    for (const state of ['delivered', 'dead', 'scheduled']) assert.equal(await age(state, 9), 0, state);
    assert.deepEqual([await age('ready', 1), await age('waiting', 2), await age('retrying', 3)], [1, 2, 3]);
  });
});

describe('list()', { concurrency: 3 }, () => {
  it('gives the undelivered in their order, then the delivered, latest first, each with its progress', async (t) => {
    const { outbox, deliverAt } = await everyState(t);
    const listed = await outbox.list();
    assert.deepEqual(
      listed.map((event) => [nameOf(event), event.state, event.attempts, event.error?.code]),
      [
        ['dead:1', 'dead', 1, 'PERMANENT_ERROR'],
        ['dead:2', 'waiting', 0, undefined],
        ['retrying:1', 'retrying', 1, 'HANDLER_FAILED'],
        ['retrying:2', 'waiting', 0, undefined],
        ['retrying:3', 'waiting', 0, undefined],
        ['scheduled:1', 'scheduled', 0, undefined],
        ['ready:1', 'ready', 0, undefined],
        ['ready:2', 'ready', 0, undefined],
        ['delivered:2', 'delivered', 0, undefined],
        ['delivered:1', 'delivered', 0, undefined],
      ],
    );
    const having = (field) => listed.filter((event) => event[field] instanceof Date).map(nameOf);
    assert.deepEqual(having('dueAt'), ['retrying:1', 'scheduled:1']);
    assert.deepEqual(having('deliveredAt'), ['delivered:2', 'delivered:1']);
    assert.deepEqual(listed[5].dueAt, deliverAt);
  });

  it('picks the events that match every field of the filter', async (t) => {
    const { outbox, names, sql } = await everyState(t);
    const ids = (await outbox.list()).map(({ id }) => id);
    const moment = new Date('2020-02-02T00:00:00Z');
    await sql('UPDATE outbox SET created_at = $2 WHERE id = $1', [ids[0], moment]);
    for (const [filter, expected] of [
      [{ id: ids[1] }, ['dead:2']],
      [{ id: [ids[9], ids[0]] }, ['dead:1', 'delivered:1']],
      [{ state: 'pending' }, ['dead:2', 'retrying:1', 'retrying:2', 'retrying:3', 'ready:1', 'ready:2']],
      [{ state: 'waiting', aggregateId: 'retrying' }, ['retrying:2', 'retrying:3']],
      [{ type: 'Paid' }, ['ready:1']],
      [{ aggregateType: 'Invoice' }, ['ready:2']],
      [{ aggregateType: 'Invoice', type: 'Paid' }, []],
      [{ from: moment, to: '2020-02-03T00:00:00Z' }, ['dead:1']],
      [{ to: moment }, []],
      [{ limit: 2 }, ['dead:1', 'dead:2']],
    ]) {
      assert.deepEqual(await names(filter), expected, JSON.stringify(filter));
    }
  });

  it('visits each event once when it is paged through by cursor', async (t) => {
    const { outbox, write, relay, names } = await scenario(t);
    await write(spread('sent', 120));
    await relay({ sink: scriptedSink().sink }).drain();
    await write(spread('new', 30));
    assert.equal((await names()).length, 100);

    const visited = [];
    for (let page = await outbox.list({ limit: 7 }); page.length > 0; ) {
      visited.push(...page.map(nameOf));
      page = await outbox.list({ limit: 7, after: page.at(-1).cursor });
    }
    assert.equal(visited.length, 150);
    assert.deepEqual(visited, await names({ limit: 1000 }));
    await assert.rejects(outbox.list({ after: 'page 2' }), { code: 'INVALID_OPTION', message: /cursor/ });
  });
});
