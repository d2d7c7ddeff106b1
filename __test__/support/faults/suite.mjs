// The one fault suite: load, faults, healing, a drain, and then the history checker.
//
// The seed fixes the faults, their order, their victims and the writers' choices. It cannot fix the timing.

import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { defer, event } from '../fixture.mjs';
import { startProxy } from '../proxy.mjs';
import { startPostgres } from '../servers/postgres.mjs';
import { until } from '../until.mjs';
import { relayFaults, serverFaults } from './catalogue.mjs';
import { seededRandom } from './random.mjs';
import { RelayProcess } from './relay-process.mjs';
import { Writers } from './writers.mjs';

const RELAYS = 3;
const LONGEST_LINGER_MS = 1_000;
/** How far delivery may fall behind before the faults wait for it, so that few events are left for the calm after. */
const LARGEST_BACKLOG = 50_000;
const STALL_MS = 60_000;

/**
 * Commits at least `events` events, and meanwhile fires every kind of fault in rounds, until there have been at least
 * `faults`; those named in `extra` are added, and those in `omit` left out. With `overlap`,
 * faults of the relays strike during those of the servers.
 *
 * Resolves to `{ events, receipts }` for the checker, `fired`, a count by kind, `warnings`, and `memory`, the resident
 * bytes of the relay that is never killed, after each fault.
 */
export async function runFaultSuite(t, options) {
  const { seed, events, faults = 1, extra = [], omit = [], overlap = false, log = () => {} } = options;
  const stage = await setStage(t, options);
  const { source, broker, seats } = stage;
  const catalogue = { ...serverFaults, ...broker.faults, ...relayFaults };
  const planner = seededRandom(seed, 'plan');
  const kinds = Object.keys(catalogue).filter((kind) => !omit.includes(kind));
  const rounds = Array.from({ length: Math.ceil(faults / kinds.length) }, (_, n) => [...kinds, ...(n ? [] : extra)]);
  const plan = rounds.flatMap(planner.shuffled).map((kind, n) => ({ kind, random: seededRandom(seed, `fault ${n}`) }));

  const toEvent = ({ id, aggregate, n }) => event(aggregate, n, { id });
  const writers = new Writers(source.url, (client, batch) => source.enqueue(client, batch.map(toEvent)), seed);
  defer(t, () => writers.stop());
  const fired = Object.fromEntries(kinds.map((kind) => [kind, 0]));
  const memory = [];
  const reachQuota = () =>
    advance(() => writers.committed, writers.quota).then((reached) => assert(reached, writers.lastError));

  async function fireAll(track) {
    for (const { kind, random } of track) {
      await reachQuota();
      assert(await advance(() => broker.receipts.length, writers.quota - LARGEST_BACKLOG), 'delivery has stalled');
      // Each fault meets a fresh burst of events, on its way to the broker.
      writers.quota += Math.ceil(events / plan.length);
      const { length } = broker.receipts;
      await until(() => broker.receipts.length > length, `events to flow before "${kind}"`);
      await sleep(random.below(50));

      const began = Date.now();
      const linger = () => sleep(random.below(LONGEST_LINGER_MS));
      await catalogue[kind]({ ...stage, random, linger, watch: (codes, among = seats) => watch(codes, among) });
      fired[kind] += 1;
      memory.push((await seats[0].relay.usage()).rss);
      const progress = `${writers.committed} committed, ${broker.receipts.length} received`;
      log(`${memory.length}/${plan.length} ${kind}, ${Date.now() - began} ms; ${progress}`);
    }
  }
  const ofRelay = ({ kind }) => kind in relayFaults;
  const tracks = overlap ? [plan.filter(ofRelay), plan.filter((fault) => !ofRelay(fault))] : [plan];
  await Promise.all(tracks.map(fireAll)).catch((error) => {
    throw new Error(`${error.message}\n${describeState(stage, writers)}`, { cause: error });
  });
  await reachQuota();
  await writers.stop();

  // A drain that stalls is not an error yet: the checker says what is missing.
  const complete = await advance(arrivals(writers.events, broker.receipts), writers.committed);
  if (complete) await source.drained();
  for (const { relay } of seats) assert(relay.isRunning, 'a relay ended by itself');
  await Promise.all(seats.map(({ relay }) => relay.stop()));
  await broker.settled();
  const warnings = stage.everyRelay.flatMap((relay) => relay.warnings);
  return { events: writers.events, receipts: broker.receipts, fired, warnings, memory };
}

/** Servers of its own, and relays that each reach them through proxies of their own. */
async function setStage(t, options) {
  const [postgres, broker] = await Promise.all([startPostgres(), options.broker.open(t)]);
  defer(t, () => postgres.stop());
  const source = await options.source.open(t, postgres.url, { noSlot: true });
  const everyRelay = [];

  async function openSeat() {
    const proxies = { database: await startProxy(source.url), broker: await startProxy(broker.url) };
    defer(t, () => Promise.all([proxies.database.stop(), proxies.broker.stop()]));
    const relayOptions = { ...source.options, sink: broker.sinkAt(proxies.broker.url) };
    const seat = {
      proxies,
      async respawn() {
        seat.relay = await RelayProcess.start(t, proxies.database.url, relayOptions);
        everyRelay.push(seat.relay);
      },
    };
    await seat.respawn();
    return seat;
  }
  const seats = await Promise.all(Array.from({ length: RELAYS }, openSeat));
  return { url: source.url, postgres, broker, source, seats, everyRelay };
}

/** Shows where events have stopped: at the writers, the relays, or the reader. */
function describeState({ broker, seats }, { committed, lastError }) {
  const relays = seats.map(({ relay }) => ({ ...relay.health, warnings: relay.warnings.slice(-3) }));
  const reader = { received: broker.receipts.length, error: broker.readError?.()?.message };
  return JSON.stringify({ writers: { committed, error: lastError?.message }, relays, reader });
}

/** Waits until no relay reports the codes, so that the last fault's report is not taken for the next one's. */
async function watch(codes, seats) {
  await until(() => seats.every(({ relay }) => !codes.includes(relay.health.reason?.code)), `an end to ${codes}`);
  const seen = new Map(seats.map(({ relay }) => [relay, relay.notices.length]));
  const hasNoticed = ({ relay }) => relay.notices.slice(seen.get(relay)).some((code) => codes.includes(code));
  return () => until(() => seats.some(hasNoticed), `a relay to report ${codes}`);
}

/** Resolves to whether the count reached its goal. It may take any time, as long as it keeps rising. */
async function advance(count, goal) {
  for (let last = count(); last < goal; last = count()) {
    if (!(await until(() => count() > last, 'progress', STALL_MS).catch(() => false))) return false;
  }
  return true;
}

/** Returns a function that counts the committed events received so far. */
function arrivals(events, receipts) {
  const missing = new Set(events.filter(({ outcome }) => outcome === 'committed').map(({ id }) => id));
  const expected = missing.size;
  let read = 0;
  return () => {
    while (read < receipts.length) missing.delete(receipts[read++]);
    return expected - missing.size;
  };
}
