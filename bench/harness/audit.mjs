import { watchArrivals } from './arrivals.mjs';

/**
 * Reads back all that the broker holds. This runs after the timed part, which therefore has no consumer.
 * @param {import('./testbed.mjs').Trial} trial
 */
export async function auditDestination({ broker, destination }) {
  const depth = await destination.depth();
  /** @type {Set<number>} */
  const seen = new Set();
  /** @type {Map<string, number>} */
  const latestOfAggregate = new Map();
  let received = 0;
  let reordered = 0;

  const stop = await broker.consume(destination.sink, ({ aggregateId, payloadJson }) => {
    const { n } = JSON.parse(payloadJson);
    received++;
    if (seen.has(n)) return;
    seen.add(n);
    if (n < (latestOfAggregate.get(aggregateId) ?? 0)) reordered++;
    else latestOfAggregate.set(aggregateId, n);
  });
  await watchArrivals(() => received, depth).finally(stop);
  return { distinct: seen.size, duplicated: received - seen.size, reordered };
}
