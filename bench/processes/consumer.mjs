import { watchArrivals } from '../harness/arrivals.mjs';
import { nowMs } from '../harness/clock.mjs';
import { loadBroker } from '../harness/plugins.mjs';

/** @type {Map<number, number>} */
const arrivedAtMs = new Map();

/** @param {import('../harness/plugins.mjs').Sink} sink */
export async function listen(sink) {
  const broker = await loadBroker(sink.type);
  await broker.consume(sink, ({ payloadJson }) => {
    const atMs = nowMs();
    const { n } = JSON.parse(payloadJson);
    if (!arrivedAtMs.has(n)) arrivedAtMs.set(n, atMs);
  });
}

/**
 * @param {number} expected
 * @returns When each event first arrived, by its number.
 */
export async function collect(expected) {
  await watchArrivals(() => arrivedAtMs.size, expected);
  return Array.from({ length: expected }, (_, n) => arrivedAtMs.get(n) ?? Number.NaN);
}
