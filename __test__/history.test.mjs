import assert from 'node:assert/strict';
import { test } from 'node:test';
import { assertHistory, checkHistory } from './support/history.mjs';

const CLEAN = { lost: [], phantom: [], reordered: [], duplicated: [] };

/** 'a2' is the second event of aggregate a. */
const event = (id, outcome = 'committed') => ({ id, aggregate: id[0], n: Number(id.slice(1)), outcome });
const committed = (...ids) => ids.map((id) => event(id));

function assertFinds(name, ids, events, receipts) {
  assert.deepEqual(checkHistory(events, receipts), { ...CLEAN, [name]: ids });
  assert.throws(() => assertHistory(events, receipts), new RegExp(`${ids.length} ${name}, such as ${ids[0]}`));
}

test('aggregates may interleave, and a rollback may leave a gap', () => {
  const events = [...committed('a1', 'a3', 'b1', 'b2'), event('a2', 'rolledBack')];
  assert.deepEqual(assertHistory(events, ['b1', 'b2', 'a1', 'a3']), CLEAN);
});

test('a committed event that never arrives is lost', () => {
  assertFinds('lost', ['a2'], committed('a1', 'a2', 'a3'), ['a1', 'a3']);
});

test('an event that was rolled back or never written is a phantom', () => {
  assertFinds('phantom', ['a2', 'z1'], [event('a1'), event('a2', 'rolledBack')], ['a2', 'a1', 'z1']);
});

test('every event that a later one of its aggregate overtook is reordered', () => {
  assertFinds('reordered', ['a1', 'a2'], committed('a1', 'a2', 'a3'), ['a3', 'a1', 'a2']);
});

test('a redelivery is a duplicate, and not a reordering', () => {
  assertFinds('duplicated', ['a1', 'a1'], committed('a1', 'a2'), ['a1', 'a2', 'a1', 'a1']);
});

test('allowing duplicates counts them and excuses nothing else', () => {
  const judge = (receipts) => assertHistory(committed('a1', 'a2'), receipts, { allowDuplicates: true });
  assert.deepEqual(judge(['a1', 'a1', 'a2']).duplicated, ['a1']);
  assert.throws(() => judge(['a1', 'a1']), /1 lost/);
  assert.throws(() => judge(['a2', 'a1', 'a2']), /1 reordered/);
});

test('an event of unknown outcome may arrive or not, but not out of order', () => {
  const events = [event('a1', 'unknown'), event('a2')];
  assertHistory(events, ['a2']);
  assertHistory(events, ['a1', 'a2']);
  assertFinds('reordered', ['a1'], events, ['a2', 'a1']);
});

test('a malformed history is refused', () => {
  assert.throws(() => checkHistory([event('a1', 'commited')], []), /an outcome/);
  assert.throws(() => checkHistory([{ ...event('a1'), n: undefined }], []), /a number n/);
  assert.throws(() => checkHistory(committed('a1', 'a1'), []), /Two events/);
});

test('one loss is found among a million events', () => {
  const events = Array.from({ length: 1_000_000 }, (_, n) => ({ ...event(`a${n}`), aggregate: n % 10_000 }));
  const receipts = events.map(({ id }) => id).toSpliced(654_321, 1);
  assert.deepEqual(checkHistory(events, receipts), { ...CLEAN, lost: ['a654321'] });
});
