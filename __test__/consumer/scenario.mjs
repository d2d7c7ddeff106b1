// What the consumer's tests share. A message is named `aggregate:n`, and that name is its id. Its effect is a row in a
// table with no unique key, so that a repeated effect shows.

import assert from 'node:assert/strict';
import { describe } from 'node:test';
import { fileURLToPath } from 'node:url';
import { migratedOutbox } from '../support/fixture.mjs';
import { inlets } from '../support/inlets/index.mjs';
import { startNode } from '../support/node-script.mjs';
import { openHandler } from '../support/sinks/handler.mjs';
import { until } from '../support/until.mjs';

export { gate, only, series, spread } from '../support/scripted.mjs';

export const QUICK_RETRIES = { retryDelayMs: 1, maxRetryDelayMs: 5 };
const MOST_RESTARTS = 10;
const EFFECTS = 'CREATE TABLE effects (seq bigserial, id text NOT NULL)';

/** Declares the same tests for every broker. `open(t, options)` resolves to a scenario; a broker ignores options of others. */
export function onEveryInlet(subject, declare) {
  for (const inlet of inlets) {
    describe(`${subject}, from ${inlet.name}`, { concurrency: 4 }, () => {
      declare(async (t, options) => scenario(t, await inlet.open(t, options)));
    });
  }
}

export function message(name, fields) {
  const [aggregateId, n] = name.split(':');
  return { id: name, type: 'OrderChanged', aggregateType: 'Order', aggregateId, body: `{"n":${n}}`, ...fields };
}

/** The event that answers a message. */
export function reply({ id, aggregateId }, fields) {
  return { aggregateType: 'Payment', aggregateId, type: 'PaymentTaken', payload: { cause: id }, ...fields };
}

export const record = ({ id }, { client }) => client.query('INSERT INTO effects (id) VALUES ($1)', [id]);

export async function recordAndReply(message, context) {
  await record(message, context);
  await context.enqueue(reply(message));
}

/** Open the inlet first, so that it outlasts the consumers. */
export async function scenario(t, inlet) {
  const database = await migratedOutbox(t);
  const { outbox, sql } = database;
  await sql(EFFECTS);
  const { sink, received } = await openHandler();
  const effects = async () => (await sql('SELECT id FROM effects ORDER BY seq')).map(({ id }) => id);

  return {
    ...database,
    ...inlet,
    sink,
    received,
    effects,
    /** The messages whose replies the sink has got, in order. */
    replies: () => received.map(({ payload }) => payload.cause),
    /** Takes names or whole messages. */
    send: (...messages) => inlet.send(messages.flat().map((each) => (each.body === undefined ? message(each) : each))),
    letters: async (filter) => (await outbox.inbox.list(filter)).map(({ id, state }) => `${id} ${state}`),
    untilEffects: (count) => until(async () => (await effects()).length >= count, `${count} effects`),
    async start(options, owner = outbox) {
      const consumer = owner.consumer({ from: inlet.from, sink, handler: record, ...options });
      await consumer.start();
      return consumer;
    },
    spawn: (script, settings) =>
      spawn(t, script, { url: database.url, from: inlet.mortalFrom ?? inlet.from, ...settings }),
  };
}

/** Starts a consumer again whenever it is killed, until there is a dead letter. */
export async function restartUntilDead({ spawn, outbox, sql }, settings) {
  for (let restarts = 0, buried = false; !buried; restarts++) {
    assert(restarts < MOST_RESTARTS, 'the message keeps killing the process');
    let ending;
    const { killed } = spawn('consumer-process.mjs', settings);
    Promise.allSettled([killed]).then(() => {
      ending = killed;
    });
    await until(async () => {
      buried = (await outbox.status()).inbox.dead > 0;
      return buried || ending !== undefined;
    });
    await ending;
    // A killed process leaves a lease on the letter that it was handling. Only the first is left to run out by itself.
    if (restarts > 2) await sql("UPDATE outbox_letters SET retry_at = now() WHERE retry_at < 'infinity'");
  }
}

/** Runs a script of this directory. It reports in lines of `<what> <value>`, which `said(what)` lists. */
function spawn(t, script, settings) {
  const path = fileURLToPath(new URL(script, import.meta.url));
  const { output, exited } = startNode(t, [path], { SETTINGS: JSON.stringify(settings) });
  const said = (what) => output.stdout.match(new RegExp(`(?<=^${what} ).*(?=\\n)`, 'gm')) ?? [];
  const killed = exited.then(
    () => Promise.reject(new Error(`It was not killed:\n${output.stdout}${output.stderr}`)),
    (error) => (error.message.startsWith('Node ended with SIGKILL') ? undefined : Promise.reject(error)),
  );
  killed.catch(() => {});
  return { said, exited, killed, signal: (name) => process.kill(Number(said('pid')[0]), name) };
}
