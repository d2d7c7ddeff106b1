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
 * @param {number[]} numbers
 * @returns When each of these events first arrived.
 */
export async function collect(numbers) {
  await watchArrivals(() => numbers.filter((n) => arrivedAtMs.has(n)).length, numbers.length);
  return numbers.map((n) => arrivedAtMs.get(n) ?? Number.NaN);
}
