// Elements are only ever built from nodes and text, so nothing from the database can become markup.

/** @typedef {Node | string | false | undefined} Child */

/** @param {Child[]} children */
const present = (children) => children.filter((child) => child !== false && child !== undefined);

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {Child[]} children
 */
export function el(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...present(children));
  return element;
}

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {(parent: Element, ...children: Child[]) => void} */
export const fill = (parent, ...children) => parent.replaceChildren(...present(children));

/** @type {WeakMap<Element, string>} */
const shown = new WeakMap();

/**
 * Redraws only if `data` has changed, so that an update takes neither the focus nor a selection.
 * @type {(parent: Element, data: unknown, draw: () => Child[]) => void}
 */
export function update(parent, data, draw) {
  const key = JSON.stringify(data);
  if (shown.get(parent) !== key) fill(parent, ...draw());
  shown.set(parent, key);
}

/** @type {(label: string, onClick: () => unknown, className?: string) => HTMLButtonElement} */
export function button(label, onClick, className = '') {
  const element = Object.assign(el('button', className, label), { type: 'button' });
  element.addEventListener('click', async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = 'true';
    try {
      await onClick();
    } catch (error) {
      toast(messageOf(error));
    }
    element.ariaBusy = null;
  });
  return element;
}

/** @param {string} state */
export const badge = (state, label = state) => el('span', `badge ${state}`, label);

/** @type {(head: string[], rows: Child[][]) => HTMLElement} */
export function table(head, rows) {
  /** @type {(child: Child, column: number) => HTMLElement} */
  const cell = (child, column) => {
    const element = el('td', '', child);
    element.dataset.label = head[column];
    return element;
  };
  return el(
    'table',
    '',
    el('thead', '', el('tr', '', ...head.map((name) => el('th', '', name)))),
    el('tbody', '', ...rows.map((row) => el('tr', '', ...row.map(cell)))),
  );
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

let toastTimer = 0;

/** @param {string} text */
export function toast(text) {
  const element = Object.assign(byId('toast'), { textContent: text, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = window.setTimeout(() => Object.assign(element, { hidden: true }), 6000);
}

/** @type {(question: string, consequence: string, verb: string) => Promise<boolean>} */
export function confirmed(question, consequence, verb) {
  const dialog = /** @type {HTMLDialogElement} */ (byId('question'));
  const choices = [button('Cancel', () => dialog.close()), button(verb, () => dialog.close('yes'), 'primary')];
  fill(dialog, el('h2', '', question), el('p', 'quiet', consequence), el('div', 'buttons', ...choices));
  dialog.returnValue = '';
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener('close', () => resolve(dialog.returnValue === 'yes'), { once: true });
  });
}
