import assert from 'node:assert/strict';
import { it } from 'node:test';
import { assertHistory } from '../support/history.mjs';
import { idsOf } from '../support/outbox-checks.mjs';
import { until } from '../support/until.mjs';
import { onEveryInlet, recordAndReply, restartUntilDead, series, spread } from './scenario.mjs';

const CONSUMER = 'consumer-process.mjs';

/** Lets a healthy consumer finish, and compares all that was sent with the events that were committed. */
async function assertRecovers({ start, acknowledged, effects, letters, received, sql }, child, names) {
  await start({ handler: recordAndReply });
  await acknowledged();
  assert.deepEqual(await effects(), names);
  assert.deepEqual(await letters(), []);

  const rows = await sql("SELECT id, payload->>'cause' AS cause FROM outbox ORDER BY seq");
  assert.deepEqual(
    rows.map(({ cause }) => cause),
    names,
  );
  const events = rows.map(({ id }, n) => ({ id, aggregate: 'a', n, outcome: 'committed' }));
  return assertHistory(events, [...child.said('sent'), ...idsOf(received)], { allowDuplicates: true });
}

onEveryInlet('a consumer that is killed', (open) => {
  it('by one message again and again makes that a dead letter, and blames none of its neighbours', async (t) => {
    const scenario = await open(t);
    const { send, start, spawn, acknowledged, outbox, effects, letters } = scenario;
    const neighbours = spread('neighbour', 3);
    const settings = { victim: 'poison:1', dieAt: 'claimed' };
    await send('poison:1', 'poison:2', neighbours);

    // Crashes count only against messages that have been handed out before, so first hand them all back.
    let refused = 0;
    const handler = () => Promise.reject(new Error(`refusal ${++refused}`));
    const earlier = await start({ handler, retryDelayMs: 200_000, maxRetryDelayMs: 200_000 });
    await until(() => refused === 4);
    await earlier.stop();

    const amongNeighbours = spawn(CONSUMER, { ...settings, companions: neighbours.length });
    await amongNeighbours.killed;
    assert.deepEqual(amongNeighbours.said('claimed'), ['poison:1']);
    await restartUntilDead(scenario, settings);
    await acknowledged();

    assert.deepEqual(await letters(), ['poison:1 dead', 'poison:2 waiting']);
    assert.equal((await outbox.inbox.list())[0].error.code, 'CRASHED');
    assert.deepEqual((await effects()).sort(), neighbours);
  });

  for (const [dieAt, when] of [
    ['received', 'before the claim'],
    ['claimed', 'between the claim and the effect'],
    ['enqueued', 'between the enqueue and the commit'],
    ['committed', 'between the commit and the publish'],
    ['published', 'between the publish and its confirm'],
  ]) {
    it(`${when} loses no event, invents none and repeats no effect`, async (t) => {
      const scenario = await open(t);
      await scenario.send(series('a', 3));
      const child = scenario.spawn(CONSUMER, { victim: 'a:2', dieAt });
      await child.killed;
      assert(child.said(dieAt).includes('a:2'));

      const { duplicated } = await assertRecovers(scenario, child, series('a', 3));
      if (dieAt === 'published') assert(duplicated.includes(child.said('sent').at(-1)));
    });
  }

  it('between the delivery and the acknowledgement repeats neither the effect nor the event', async (t) => {
    const scenario = await open(t);
    const { outbox, send, spawn, sink, untilEffects, unacknowledged } = scenario;
    // Nothing of the user's runs between these two steps, so it is frozen while another relay makes the delivery.
    await outbox.pause();
    await send('a:1');
    const child = spawn(CONSUMER, {});
    await untilEffects(1);
    child.signal('SIGSTOP');
    await outbox.resume();
    const relay = outbox.relay({ sink });
    await relay.start();
    await until(async () => (await outbox.status()).pending === 0);
    await relay.stop();
    child.signal('SIGKILL');
    await child.killed;
    assert.equal(await unacknowledged(), 1);

    assert.deepEqual((await assertRecovers(scenario, child, ['a:1'])).duplicated, []);
  });
});
