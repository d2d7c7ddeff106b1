/**
 * @template T
 * @typedef {{ [K in keyof T]: Date extends T[K] ? Exclude<T[K], Date> | string : T[K] }} Json
 */
/** @typedef {Json<import('../../index').RelayReport>} Relay */
/** @typedef {import('../../index').FailureGroup} FailureGroup */
/** @typedef {Omit<import('../../admin/diagnosis').Overview, 'relays'> & { relays: Relay[], actions: boolean }} Overview */
/** @typedef {Json<Omit<import('../../index').ListedEvent, 'payload' | 'headers'>> & { queue?: string }} Entry */
/** @typedef {Entry & { headersJson: string, payloadBase64?: string, blockedBy?: string, actions: boolean }} Detail */
/** @typedef {{ overview: Overview, events: { events: Entry[], next?: string, scanLimit?: number }, event: Detail }} Reads */

const OVERVIEW_TIMEOUT_MS = 15_000;

/** Fires `change` after each action, so that every view can catch up. */
export const changes = new EventTarget();

/** @type {(path: string, init?: RequestInit) => Promise<any>} */
async function call(path, init) {
  // From the origin, since fetch refuses a URL that has inherited a user name and password.
  const response = await fetch(`${location.origin}${location.pathname}_/api/${path}`, init).catch(() => {
    throw new Error("The dashboard's server does not answer.");
  });
  const body = await response.json().catch(() => undefined);
  if (!response.ok || !body) throw new Error(body?.error ?? `The server answered ${response.status} with no data.`);
  return body;
}

/**
 * @template {keyof Reads} Name
 * @param {Name} name
 * @param {Record<string, string | undefined>} query
 * @returns {Promise<Reads[Name]>}
 */
export function read(name, query = {}) {
  const given = /** @type {string[][]} */ (Object.entries(query).filter(([, value]) => value));
  const signal = name === 'overview' ? AbortSignal.timeout(OVERVIEW_TIMEOUT_MS) : undefined;
  return call(`${name}?${new URLSearchParams(given)}`, { signal });
}

/** @type {(action: 'retry' | 'discard' | 'pause' | 'resume', options?: Record<string, unknown>) => Promise<number>} */
export async function act(action, options = {}) {
  const headers = { 'content-type': 'application/json' };
  const { count } = await call(action, { method: 'POST', headers, body: JSON.stringify(options) });
  if (!options.dryRun) changes.dispatchEvent(new Event('change'));
  return count;
}
