// For tests that decide what becomes of each event. An event is named by its aggregate and its number, as in 'a:1'.

import { event, migratedOutbox } from './fixture.mjs';
import { openClient, sessions } from './outbox-checks.mjs';
import { until } from './until.mjs';

export { gate } from './gate.mjs';

/** Retries that a test does not have to wait for. */
export const QUICK_RETRIES = { retryDelayMs: 10, maxRetryDelayMs: 50 };
/** Retries that never come by themselves. */
export const NO_RETRIES = { retryDelayMs: 3_600_000, maxRetryDelayMs: 3_600_000 };

export function named(name, fields) {
  const [aggregateId, n] = name.split(':');
  return event(aggregateId, Number(n), fields);
}

/** Of an event that a handler got, that `list` gave or that a queue received. */
export const nameOf = ({ aggregateId, payload, body }) => `${aggregateId}:${(payload ?? JSON.parse(body)).n}`;

/** The first events of one aggregate. */
export const series = (aggregate, length) => Array.from({ length }, (_, n) => `${aggregate}:${n + 1}`);

/** The first event of each of many aggregates. */
export const spread = (prefix, length) => Array.from({ length }, (_, n) => `${prefix}${n}:1`);

export const only = (aggregate, names) => names.filter((name) => name.startsWith(`${aggregate}:`));

export const range = (length) => Array.from({ length }, (_, n) => n);

export const never = () => new Promise(() => {});

/** A handler sink that delivers an event unless `script(name, context, event)` throws or hangs. */
export function scriptedSink(script = () => {}, options) {
  const [calls, delivered] = [[], []];
  const publish = async (event, context) => {
    const name = nameOf(event);
    calls.push(name);
    await script(name, context, event);
    delivered.push(name);
  };
  const deliveries = (count) => until(() => delivered.length >= count, `${count} deliveries`);
  return { sink: { type: 'handler', publish, ...options }, calls, delivered, deliveries };
}

/** A migrated outbox with `write(...names)`, and `start(options)` for a relay whose warnings go to `heard`. */
export async function scenario(t, serverUrl) {
  const context = await migratedOutbox(t, serverUrl);
  const { outbox, commit, sql, url } = context;
  const heard = [];
  const relay = (options) => outbox.relay(options).on('warning', (warning) => heard.push(warning));
  return {
    ...context,
    heard,
    relay,
    write: (...names) => commit(names.flat().map((name) => named(name))),
    async start(options, startOptions) {
      const started = relay(options);
      await started.start(startOptions);
      return started;
    },
    warned: (code) => until(() => heard.find((warning) => warning.code === code), `a warning of ${code}`),
    names: async (filter) => (await outbox.list(filter)).map(nameOf),
    /** Waits until `status()` has these fields. */
    reaches: (expected) =>
      until(
        async () => {
          const status = await outbox.status();
          return Object.entries(expected).every(([field, value]) => status[field] === value);
        },
        `a status of ${JSON.stringify(expected)}`,
      ),
    sessions: (condition) => sessions(sql, `backend_type = 'client backend' AND ${condition}`),
    /** A connection of its own, with a transaction open. */
    async begin(mode = '') {
      const client = await openClient(t, url);
      await client.query(`BEGIN ${mode}`);
      return client;
    },
  };
}
