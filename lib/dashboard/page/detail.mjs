import { act, read } from './api.mjs';
import { badge, button, byId, confirmed, el, fill, messageOf, toast } from './dom.mjs';

/** @typedef {import('./api.mjs').Detail} Detail */

const dialog = /** @type {HTMLDialogElement} */ (byId('detail'));
const problem = Object.assign(el('p', 'problem'), { role: 'alert' });

/** @param {{ id: string, queue?: string }} target */
export async function openDetail({ id, queue }) {
  view(await read('event', { id, queue, inbox: queue && '1' }));
  if (!dialog.open) dialog.showModal();
}

/** @type {(event: Detail, body: import('./dom.mjs').Child[], buttons: import('./dom.mjs').Child[]) => void} */
function layOut({ type, state, error }, body, buttons) {
  problem.textContent = '';
  fill(
    dialog,
    el(
      'header',
      '',
      badge(state),
      el('h2', '', type),
      button('Close', () => dialog.close()),
    ),
    el('div', 'body', error && el('div', 'error', el('code', '', error.code), el('p', '', error.message)), ...body),
    el('footer', '', problem, el('div', 'buttons', ...buttons)),
  );
}

/**
 * The toast is behind the dialog, so a failure shows in the dialog itself, and what was typed stays.
 * @type {(label: string, work: () => Promise<unknown>, className?: string) => HTMLElement}
 */
function action(label, work, className) {
  return button(label, () => work().catch((error) => fill(problem, messageOf(error))), className);
}

/** @param {Detail} event */
function view(event) {
  const { state, queue, blockedBy, payloadJson } = event;
  const facts = Object.entries({
    Id: event.id,
    Aggregate: `${event.aggregateType} ${event.aggregateId}`,
    'Waits behind': blockedBy && action(blockedBy, () => openDetail({ id: blockedBy, queue }), 'link'),
    Queue: queue,
    Created: event.createdAt,
    'Next attempt': event.dueAt,
    Delivered: event.deliveredAt,
    'Failed attempts': event.attempts > 0 && String(event.attempts),
    Destination: event.destination,
    'Correlation id': event.correlationId,
  }).flatMap(([name, value]) => (value ? [el('dt', '', name), el('dd', '', value)] : []));
  const body = [
    el('dl', '', ...facts),
    el('h3', '', payloadJson === undefined ? 'Payload (bytes, in base64)' : 'Payload'),
    el('pre', '', payloadJson ?? event.payloadBase64),
    ...(event.headersJson === '{}' ? [] : [el('h3', '', 'Headers'), el('pre', '', event.headersJson)]),
  ];
  if (!event.actions) return layOut(event, body, [el('span', 'quiet', 'This dashboard is read-only.')]);
  layOut(event, body, [
    state !== 'delivered' && action('Discard', () => discard(event), 'danger'),
    state === 'dead' && !queue && button('Edit', () => edit(event)),
    (state === 'dead' || state === 'retrying') && action('Retry', () => apply('retry', event), 'primary'),
  ]);
}

/** @param {Detail} event */
function edit(event) {
  const { payloadJson = '', headersJson, destination = '' } = event;
  const payload = Object.assign(el('textarea', ''), { value: payloadJson, rows: 14, spellcheck: false });
  const headers = Object.assign(el('textarea', ''), { value: headersJson, rows: 4, spellcheck: false });
  const address = Object.assign(el('input', ''), { value: destination, placeholder: "The sink's address" });
  if (event.payloadJson === undefined) payload.placeholder = 'Leave this empty to keep the bytes.';

  // The payload travels as text, and what is untouched is not sent at all, so no number is ever rounded.
  const save = async () =>
    apply('retry', event, {
      payloadJson: payload.value === payloadJson ? undefined : payload.value,
      headers: headers.value === headersJson ? undefined : parseHeaders(headers.value),
      destination: address.value === destination ? undefined : address.value || null,
    });
  layOut(
    event,
    [el('label', '', 'Payload', payload), el('label', '', 'Headers', headers), el('label', '', 'Destination', address)],
    [button('Cancel', () => view(event)), action('Save and retry', save, 'primary')],
  );
  payload.focus();
}

/** @param {string} text */
function parseHeaders(text) {
  try {
    return JSON.parse(text.trim() || '{}');
  } catch (error) {
    throw new Error(`The headers are not JSON: ${messageOf(error)}`);
  }
}

/** @param {Detail} event */
async function discard(event) {
  const consequence = 'It is deleted for good, and its aggregate goes on without it.';
  if (await confirmed(`Discard this ${event.queue ? 'message' : 'event'}?`, consequence, 'Discard'))
    await apply('discard', event);
}

/** @type {(verb: 'retry' | 'discard', event: Detail, edits?: object) => Promise<void>} */
async function apply(verb, { id, queue }, edits) {
  const count = await act(verb, { id, queue, inbox: queue !== undefined, ...edits });
  dialog.close();
  if (count === 0) toast('Nothing was changed: it had already moved on.');
  else toast(verb === 'retry' ? 'It is due again now.' : 'Discarded.');
}
