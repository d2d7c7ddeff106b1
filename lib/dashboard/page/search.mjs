import { read } from './api.mjs';
import { openDetail } from './detail.mjs';
import { badge, button, byId, el, fill, messageOf, table } from './dom.mjs';
import { number, since } from './format.mjs';

/** @typedef {import('./api.mjs').Entry} Entry */
/** @typedef {Record<string, string | undefined>} Query */

const UUID = /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i;

/** @param {string} id */
const field = (id) => /** @type {HTMLInputElement} */ (byId(id));

/** @type {Query} */
let current = {};
let latest = 0;
let isPinned = false;

/** @param {{ by?: string, term?: string, state?: string }} search */
export function searchFor({ by = 'aggregateId', term = '', state = '' }) {
  for (const [id, value] of Object.entries({ by, term, state })) field(id).value = value;
  byId('events').scrollIntoView();
  return submit();
}

export const refreshResults = () => load(current);

/** Keeps the list live, unless that would cost a long search, undo its paging or move a row that is being aimed at. */
export function followResults() {
  const isInUse = byId('results').matches(':hover, :focus-within') || document.querySelector('dialog[open]');
  if (!isPinned && !isInUse) void refreshResults();
}

async function submit() {
  const [by, term, state] = [field('by').value, field('term').value.trim(), field('state').value];
  const scope = state === 'inbox' ? { inbox: '1' } : { state };
  // A pasted UUID may be an event's or an aggregate's, and the first is one look-up.
  if (by === 'aggregateId' && UUID.test(term)) {
    const found = await read('events', { ...scope, id: term }).catch(() => undefined);
    if (found?.events.length) return load({ ...scope, id: term });
  }
  return load({ ...scope, [by]: term });
}

/** @type {(query: Query, earlier?: Entry[], after?: string) => Promise<void>} */
async function load(query, earlier = [], after = undefined) {
  const [turn, results] = [++latest, byId('results')];
  if (query !== current || after) results.ariaBusy = 'true';
  [current, isPinned] = [query, true];
  const page = await read('events', { ...query, after }).catch(messageOf);
  if (turn !== latest) return;
  results.ariaBusy = null;
  isPinned = Boolean(query.deep || after);
  if (typeof page === 'string') return fill(results, el('p', 'empty', page));

  const { next, scanLimit } = page;
  const entries = [...earlier, ...page.events];
  const footer = el(
    'footer',
    '',
    next && button('Show more', () => load(query, entries, next)),
    scanLimit !== undefined && el('span', 'quiet', `Searched up to ${number(scanLimit)} events of each state.`),
    scanLimit !== undefined && button('Search everything', () => load({ ...query, deep: '1' })),
  );
  const nothing = Object.values(query).some(Boolean) ? 'Nothing matches.' : 'There are no events yet.';
  const head = ['Type', 'State', 'Aggregate', 'Id', 'Age'];
  fill(results, entries.length > 0 ? table(head, entries.map(row)) : el('p', 'empty', nothing), footer);
}

/** @param {Entry} entry */
function row({ id, queue, state, type, aggregateType, aggregateId, createdAt }) {
  return [
    button(type || '(no type)', () => openDetail({ id, queue }), 'link'),
    badge(state),
    el('span', 'clip', el('span', 'quiet', `${aggregateType} `), aggregateId),
    el('code', 'quiet clip', id),
    since(createdAt),
  ];
}

byId('search').addEventListener('submit', (event) => {
  event.preventDefault();
  void submit();
});
byId('state').addEventListener('change', submit);
