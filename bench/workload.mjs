import { createHash } from 'node:crypto';

/**
 * @typedef {object} Event
 * @property {string} aggregateType
 * @property {string} aggregateId
 * @property {string} type
 * @property {{ n: number, note: string }} payload `n` counts events from 0, so that arrivals can be checked.
 *
 * @typedef {Event & { id: string }} StoredEvent
 * @typedef {{ aggregates: number, payloadBytes: number }} Shape
 *
 * @typedef {object} Failures Events of a type that nothing subscribes to, on aggregates of their own.
 * @property {number} events
 * @property {number} aggregates
 * @property {boolean} interleaved Spread through the healthy backlog, rather than ahead of it.
 */

export const EVENT_TYPE = 'OrderCreated';

const BATCH_BYTES = 1_000_000;
const FAILING_FROM = 2 ** 40;

/**
 * @param {Shape} shape
 * @returns {(n: number) => Event}
 */
export function eventMaker({ aggregates, payloadBytes }) {
  const room = Math.max(0, payloadBytes - JSON.stringify({ n: 100_000, note: '' }).length);
  // Noise, because PostgreSQL would compress a large repetitive payload to nothing.
  const note = createHash('shake128', { outputLength: room }).digest('base64').slice(0, room);
  return (n) => ({
    aggregateType: 'Order',
    aggregateId: `order-${n % aggregates}`,
    type: EVENT_TYPE,
    payload: { n, note },
  });
}

/**
 * Every contender's backlog has the same ascending ids, so that none gains from a friendlier primary key.
 * @param {number} n
 */
const idOf = (n) => `00000000-0000-7000-8000-${n.toString(16).padStart(12, '0')}`;

/**
 * @param {Shape & { backlog: number }} settings
 * @returns {Generator<StoredEvent>}
 */
export function* healthyEvents(settings) {
  const make = eventMaker(settings);
  for (let n = 0; n < settings.backlog; n++) yield { id: idOf(n), ...make(n) };
}

/**
 * @param {Shape} shape
 * @param {Failures} failures
 * @returns {Generator<StoredEvent>}
 */
export function* failingEvents({ payloadBytes }, { events, aggregates }) {
  const make = eventMaker({ aggregates, payloadBytes });
  for (let n = 0; n < events; n++) {
    yield { ...make(n), id: idOf(FAILING_FROM + n), aggregateType: 'Refund', type: 'RefundRequested' };
  }
}

/**
 * @param {Shape & { backlog: number }} settings
 * @param {Failures} failures
 * @returns {Generator<StoredEvent>}
 */
export function* interleavedEvents(settings, failures) {
  const failing = failingEvents(settings, failures);
  let emitted = 0;
  for (const event of healthyEvents(settings)) {
    const due = ((event.payload.n + 1) * failures.events) / settings.backlog;
    for (; emitted < due; emitted++) yield failing.next().value;
    yield event;
  }
}

/**
 * @param {Iterable<StoredEvent>} events
 * @param {Shape} shape
 * @returns {Generator<StoredEvent[]>}
 */
export function* inBatches(events, { payloadBytes }) {
  let batch = [];
  for (const event of events) {
    batch.push(event);
    if (batch.length * payloadBytes >= BATCH_BYTES) {
      yield batch;
      batch = [];
    }
  }
  if (batch.length > 0) yield batch;
}
