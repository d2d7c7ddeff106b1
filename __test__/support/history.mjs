// The one judge of every delivery test: it compares what the writers did with what the receiver saw.
//
// An event is `{ id, aggregate, n, outcome }`. `n` is its position in its aggregate, and `outcome` is 'committed',
// 'rolledBack' or 'unknown': the answer to its COMMIT was lost, so it may arrive or not. Receipts are ids, in order of
// arrival.

import assert from 'node:assert/strict';

const OUTCOMES = ['committed', 'rolledBack', 'unknown'];
const EXAMPLES_SHOWN = 5;

/**
 * Returns the ids in each class:
 * - `lost`: committed, and never received
 * - `phantom`: rolled back or never written, yet received
 * - `reordered`: first received after a later event of its aggregate
 * - `duplicated`: received before, listed once for each repeat
 */
export function checkHistory(events, receipts) {
  const written = indexById(events);
  const received = new Set();
  const furthest = new Map();
  const report = { lost: [], phantom: [], reordered: [], duplicated: [] };

  for (const id of receipts) {
    const event = written.get(id);
    if (received.has(id)) report.duplicated.push(id);
    else if (!event || event.outcome === 'rolledBack') report.phantom.push(id);
    else if (event.n < (furthest.get(event.aggregate) ?? -Infinity)) report.reordered.push(id);
    else furthest.set(event.aggregate, event.n);
    received.add(id);
  }
  for (const { id, outcome } of written.values()) {
    if (outcome === 'committed' && !received.has(id)) report.lost.push(id);
  }
  return report;
}

/** Fails on any class, and returns the report. Only a test that injected a fault may set `allowDuplicates`. */
export function assertHistory(events, receipts, { allowDuplicates = false } = {}) {
  const report = checkHistory(events, receipts);
  const violations = Object.entries(report)
    .filter(([name, ids]) => ids.length > 0 && !(allowDuplicates && name === 'duplicated'))
    .map(([name, ids]) => `${ids.length} ${name}, such as ${ids.slice(0, EXAMPLES_SHOWN).join(', ')}`);
  assert(violations.length === 0, violations.join('; '));
  return report;
}

/** Refuses a malformed event, which would otherwise pass every check by taking part in none. */
function indexById(events) {
  const written = new Map();
  for (const event of events) {
    const { id, aggregate, n, outcome } = event;
    if (id === undefined || aggregate === undefined || !Number.isFinite(n) || !OUTCOMES.includes(outcome)) {
      throw new TypeError(`An event needs an id, an aggregate, a number n and an outcome: ${JSON.stringify(event)}`);
    }
    if (written.has(id)) throw new TypeError(`Two events have the id ${id}`);
    written.set(id, event);
  }
  return written;
}
