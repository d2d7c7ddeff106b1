import { act } from './api.mjs';
import { openDetail } from './detail.mjs';
import { badge, button, byId, confirmed, el, toast, update } from './dom.mjs';
import { counted, number } from './format.mjs';
import { searchFor } from './search.mjs';

/** @param {import('./api.mjs').Overview} overview */
export function showFailures({ failures, status: { inbox }, actions }) {
  const hasLetters = inbox.dead + inbox.retrying > 0;
  byId('stuck').hidden = failures.length === 0 && !hasLetters;
  update(byId('failures'), [failures, inbox, actions], () => [
    ...failures.map((each) => group(each, actions)),
    hasLetters &&
      row(
        [badge(inbox.dead > 0 ? 'dead' : 'retrying'), el('b', '', 'Received messages')],
        'A consumer has stored them instead of handling them.',
        [number(inbox.dead + inbox.retrying), number(inbox.waiting)],
        [button('List', () => searchFor({ state: 'inbox' }))],
      ),
  ]);
}

/** @type {(group: import('./api.mjs').FailureGroup, actions: boolean) => HTMLElement} */
function group({ state, code, type, message, firstId, events, waitingBehind, estimated }, actions) {
  /** @param {number} value */
  const count = (value) => `${estimated ? '≥ ' : ''}${number(value)}`;
  return row(
    [badge(state), el('b', '', type), el('code', 'quiet', code)],
    message,
    [count(events), count(waitingBehind)],
    [
      button('Inspect', () => openDetail({ id: firstId })),
      button('List', () => searchFor({ by: 'type', term: type, state })),
      actions && button('Retry all', () => retryAll({ state, type })),
    ],
  );
}

/** @type {(title: Node[], message: string, counts: string[], buttons: import('./dom.mjs').Child[]) => HTMLElement} */
function row(title, message, [failed, behind], buttons) {
  return el(
    'article',
    'group',
    el('div', 'why', el('h3', '', ...title), el('p', 'reason', message)),
    el('p', 'tally', el('strong', '', failed), ' failed'),
    el('p', 'tally', el('strong', '', behind), ' waiting behind'),
    el('div', 'buttons', ...buttons),
  );
}

/** @param {{ state: string, type: string }} filter */
async function retryAll(filter) {
  const count = await act('retry', { ...filter, dryRun: true });
  const scope = `That is every ${filter.state} event of type ${filter.type}, whatever its reason.`;
  if (!(await confirmed(`Retry ${counted(count, 'event')}?`, scope, 'Retry'))) return;
  toast(`Retried ${counted(await act('retry', filter), 'event')}.`);
}
