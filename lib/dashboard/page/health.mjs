import { act } from './api.mjs';
import { badge, button, byId, confirmed, el, fill, table, update } from './dom.mjs';
import { clock, duration, number, since } from './format.mjs';

/** @typedef {import('./api.mjs').Overview} Overview */

const SIGNS = { ok: '✓', warning: '!', failure: '✕' };

/** @param {Overview['verdict']} verdict */
export function showVerdict(verdict) {
  const { level, title, detail } = verdict;
  byId('health').dataset.level = level;
  document.title = `${title} · Outbox`;
  update(byId('verdict'), verdict, () => [
    Object.assign(el('span', 'sign', SIGNS[level]), { ariaHidden: 'true' }),
    el('div', '', el('h1', '', title), el('p', '', detail)),
  ]);
}

/** @param {Overview} overview */
export function showHealth({ verdict, status, exactUpTo, actions }) {
  showVerdict(verdict);
  byId('updated').textContent = `Updated ${clock(Date.now())}`;
  update(byId('mode'), [actions, status.paused], () => {
    if (!actions) return [badge('plain', 'Read-only')];
    return [status.paused ? button('Resume', () => act('resume'), 'primary') : button('Pause', pause)];
  });

  /** @type {(label: string, value: string, tone?: string) => HTMLElement} */
  const figure = (label, value, tone = '') => el('div', tone, el('dt', '', label), el('dd', '', value));
  /** @type {(label: string, value: number, tone?: string) => HTMLElement} */
  const count = (label, value, tone) =>
    status.estimated && value > exactUpTo
      ? figure(`${label} (estimate)`, `≈ ${number(value)}`, tone)
      : figure(label, number(value), value > 0 ? tone : 'zero');
  update(byId('figures'), status, () => [
    status.pending > 0
      ? figure('Oldest pending', duration(status.oldestPendingAgeMs))
      : figure('Oldest pending', '–', 'zero'),
    count('Pending', status.pending),
    count('Retrying', status.retrying, 'warning'),
    count('Waiting', status.waiting, 'warning'),
    count('Dead', status.dead, 'failure'),
    count('Scheduled', status.scheduled),
  ]);
}

async function pause() {
  if (await confirmed('Pause the outbox?', 'No relay sends anything until it is resumed.', 'Pause')) await act('pause');
}

/** @param {Overview} overview */
export function showRelays({ relays }) {
  const rows = relays.map(({ host, pid, sink, reason, deliveredPerSecond, failedPerSecond, latencyMs, startedAt }) => [
    el('span', '', el('b', '', host), el('span', 'quiet', ` pid ${pid}`)),
    reason
      ? el(
          'div',
          '',
          badge(reason.code === 'PAUSED' ? 'waiting' : 'dead', reason.code),
          el('p', 'reason', reason.message),
        )
      : badge('delivered', 'delivering'),
    sink,
    number(deliveredPerSecond),
    number(failedPerSecond),
    latencyMs === null ? '–' : duration(latencyMs),
    since(startedAt),
  ]);
  fill(
    byId('relays'),
    rows.length > 0
      ? table(['Host', 'State', 'Sink', 'Sent/s', 'Failed/s', 'Latency', 'Up for'], rows)
      : el(
          'p',
          'empty',
          'None is running. Call ',
          el('code', '', 'relay.start()'),
          ', or run ',
          el('code', '', 'pg-outbox-relay relay'),
          '.',
        ),
  );
}
