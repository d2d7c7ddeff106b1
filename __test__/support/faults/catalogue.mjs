// The faults that every source and sink must survive. Each one strikes, waits for evidence that it did, and heals; it
// throws if there is no such evidence. It gets:
// - `postgres`, `broker`, `source` and `seats`: a seat is `{ relay, proxies: { database, broker }, respawn() }`;
// - `random`, and `linger()`, which lets the fault last for a seeded while;
// - `watch(codes, seats)`, which resolves to a wait for one of those relays to report one of the codes.

import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { until } from '../until.mjs';

/** Longer than a relay's lease on an event in flight, so that it wakes up to find its work taken. */
const FREEZE_MS = 5_000;
const UNAVAILABLE = { database: 'DATABASE_UNAVAILABLE', broker: 'BROKER_UNAVAILABLE' };

export const serverFaults = {
  async 'broker killed'({ broker, watch }) {
    const noticed = await watch([UNAVAILABLE.broker]);
    await broker.kill();
    await noticed();
    await broker.start();
  },

  async 'database crashed'({ postgres, watch }) {
    const noticed = await watch([UNAVAILABLE.database]);
    await postgres.crash();
    await noticed();
    await postgres.start();
  },
};

export const relayFaults = {
  async 'relay killed'({ source, seats, random }) {
    // The first relay is spared, so that one lives long enough to show a leak. If it streams, it is made to hand over.
    const [spared, ...others] = seats;
    if (source.hasOneReader) spared.proxies.database.refuse();
    const seat = random.pick(await atWork(source, others));
    spared.proxies.database.heal();
    assert.deepEqual(await seat.relay.kill(), [null, 'SIGKILL']);
    await seat.respawn();
  },

  async 'relay frozen'({ source, seats, random }) {
    const { relay } = random.pick(await atWork(source, seats));
    assert(relay.freeze());
    await sleep(FREEZE_MS / 2);
    const answer = relay.usage().then(() => 'answered');
    assert.equal(await Promise.race([answer, sleep(FREEZE_MS / 2, 'silent')]), 'silent');
    relay.thaw();
    await answer;
  },

  'database link cut': cut('database'),
  'broker link cut': cut('broker'),
  'database link silent': swallow('database'),
  'broker link silent': swallow('broker'),
};

function cut(server) {
  return async ({ source, seats, random }) => {
    const proxy = (await connectedSeat(await atWork(source, seats), server, random)).proxies[server];
    const { accepted } = proxy.stats;
    await until(() => proxy.cut() > 0, `a connection to the ${server} to cut`);
    await until(() => proxy.stats.accepted > accepted, `the relay to reconnect to the ${server}`);
  };
}

function swallow(server) {
  return async ({ source, seats, random, watch }) => {
    const seat = await connectedSeat(await atWork(source, seats), server, random);
    const proxy = seat.proxies[server];
    const { swallowedBytes } = proxy.stats;
    const noticed = await watch([UNAVAILABLE[server]], [seat]);
    proxy.swallow(random.pick([undefined, 'replies']));
    await until(() => proxy.stats.swallowedBytes > swallowedBytes, `traffic with the ${server} to swallow`);
    await noticed();
    proxy.heal();
  };
}

/** A fault proves nothing on a relay that only stands by. */
async function atWork(source, seats) {
  if (!source.hasOneReader) return seats;
  return [await until(() => seats.find(({ relay }) => relay.health.wal?.streaming), 'a relay to stream')];
}

function connectedSeat(seats, server, random) {
  const candidates = random.shuffled(seats);
  return until(() => candidates.find(({ proxies }) => proxies[server].connections > 0), `a link to the ${server}`);
}
