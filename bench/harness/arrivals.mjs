import { setTimeout as sleep } from 'node:timers/promises';
import { nowMs } from './clock.mjs';

/** Asking costs the broker and this process CPU time, so it is done often only at the start and near the end. */
const POLL_MS = { least: 10, most: 200 };
const STALL_MS = 20_000;

/**
 * Polls a count of arrivals until it is complete, or until `capMs` after the first of them.
 * @param {() => Promise<number> | number} count
 * @param {number} expected
 * @returns The first reading above zero, and the last.
 */
export async function watchArrivals(count, expected, capMs = Number.POSITIVE_INFINITY) {
  let last = { count: 0, atMs: nowMs() };
  let first;
  for (;;) {
    const reading = { count: await count(), atMs: nowMs() };
    if (reading.count > last.count) {
      first ??= reading;
      last = reading;
      if (last.count >= expected || last.atMs - first.atMs >= capMs) return { first, last };
    } else if (reading.atMs - last.atMs > STALL_MS) {
      throw new Error(`Only ${last.count} of ${expected} events arrived`);
    }
    const leftMs = first ? ((expected - last.count) * (last.atMs - first.atMs)) / (last.count - first.count) : 0;
    await sleep(Math.min(Math.max(POLL_MS.least, leftMs / 4 || 0), POLL_MS.most));
  }
}
