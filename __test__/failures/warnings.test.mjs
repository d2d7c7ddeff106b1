import assert from 'node:assert/strict';
import { test } from 'node:test';
import { inspect } from 'node:util';
import { OutboxError } from 'pg-outbox-relay';
import { defer, openOutbox } from '../support/fixture.mjs';
import { startProxy } from '../support/proxy.mjs';
import { NO_RETRIES, named, scenario, scriptedSink, spread } from '../support/scripted.mjs';
import { openRabbitMq } from '../support/sinks/rabbitmq.mjs';
import { until } from '../support/until.mjs';

const failing = () => scriptedSink(() => Promise.reject(new Error('no route to the warehouse')));

/** An outbox with no logger, one event that will fail, and what reaches stderr. */
async function aboutToWarn(t) {
  const context = await scenario(t);
  const [id] = await context.write('a:1');
  const { outbox } = openOutbox(t, { pool: context.pool, logger: undefined });
  const stderr = [];
  t.mock.method(process.stderr, 'write', (text) => stderr.push(String(text)));
  return { ...context, id, stderr, bare: (options) => outbox.relay({ ...NO_RETRIES, ...options }) };
}

test('a warning reaches the listener as an OutboxError, and the logger as a line, and then not stderr', async (t) => {
  const { bare, id, stderr } = await aboutToWarn(t);
  const [heard, lines] = [[], []];
  const logger = {
    lines,
    warn(line) {
      this.lines.push(line);
    },
  };
  await bare({ sink: failing().sink, logger })
    .on('warning', (warning) => heard.push(warning))
    .start();
  const warning = await until(() => heard[0]);
  assert(warning instanceof OutboxError);
  assert.deepEqual([warning.code, warning.eventId], ['HANDLER_FAILED', id]);
  assert.match(warning.cause.message, /no route to the warehouse/);
  assert.deepEqual(lines, [`pg-outbox-relay: HANDLER_FAILED: ${warning.message}`]);
  assert.deepEqual(stderr, []);
});

test("a relay with no logger of its own uses the outbox's", async (t) => {
  const { outbox, write, warnings } = await scenario(t);
  await write('a:1');
  await outbox.relay({ sink: failing().sink }).start();
  assert.match(await until(() => warnings[0]), /HANDLER_FAILED/);
});

test('with no listener and no logger, a warning is one line on stderr', async (t) => {
  const { bare, stderr } = await aboutToWarn(t);
  await bare({ sink: scriptedSink(() => Promise.reject(new Error('two\nlines'))).sink }).start();
  assert.match(await until(() => stderr[0]), /^pg-outbox-relay: HANDLER_FAILED: .*two.*lines.*\n$/);
});

test('a listener or logger that throws harms nothing, and does not swallow the warning', async (t) => {
  const { bare, write, stderr } = await aboutToWarn(t);
  const { sink, deliveries } = scriptedSink((name) => assert.notEqual(name, 'a:1'));
  const explode = () => assert.fail('a bug in the outlet');
  const heard = [];
  await bare({ sink, logger: { warn: explode } })
    .on('warning', explode)
    .on('warning', async () => explode())
    .on('warning', ({ code }) => heard.push(code))
    .start();
  assert.match(await until(() => stderr[0]), /HANDLER_FAILED/);
  assert.deepEqual(heard, ['HANDLER_FAILED']);
  await write('b:1');
  await deliveries(1);
});

test('a listener added with once() hears one warning', async (t) => {
  const { bare, commit, heard } = await aboutToWarn(t);
  await commit(named('b:1', { type: 'Another' }));
  let count = 0;
  await bare({ sink: failing().sink })
    .once('warning', () => count++)
    .on('warning', (warning) => heard.push(warning))
    .start();
  await until(() => heard.length === 2);
  assert.equal(count, 1);
});

test('a thousand failures make a handful of warnings', async (t) => {
  const { commit, relay, heard } = await scenario(t);
  const events = spread('a', 500).map((name, n) => named(name, { type: `Type${n % 50}` }));
  await commit(events);
  const { sink } = failing();
  assert.equal((await relay({ sink, ...NO_RETRIES }).drain()).failed, 500);
  await commit(spread('b', 500).map((name) => named(name)));
  assert.equal((await relay({ sink, maxAttempts: 1 }).drain()).failed, 500);
  await until(() => heard.some(({ code }) => code === 'EVENT_DEAD'));
  assert(heard.length <= 20, `${heard.length} warnings`);
});

test('no payload or password reaches a warning, an error, a log line or health()', async (t) => {
  const { url, commit, sql, relay, heard, warnings, warned, start } = await scenario(t);
  const { sink } = await openRabbitMq(t, { bindings: [] });
  const secret = 'the-secret-text';
  await commit(named('a:1', { payload: { secret } }));
  await relay({ sink, maxAttempts: 1 }).drain();
  await warned('EVENT_DEAD');

  // PostgreSQL quotes the whole row in the detail of this error.
  await sql('ALTER TABLE outbox ADD CHECK (processed_at IS NULL)');
  await commit(named('b:1', { payload: { secret } }));
  const broken = await start({ sink: scriptedSink().sink });
  await warned('DATABASE_ERROR');
  const told = [broken.health()];
  await broken.stop({ timeoutMs: 0 });

  const withSecret = (address) => Object.assign(new URL(address), { password: secret }).href;
  const closed = await startProxy(sink.url);
  defer(t, () => closed.stop());
  closed.refuse();
  const stranger = (address) => openOutbox(t, { connectionString: withSecret(address) }).outbox.relay({ sink });
  for (const each of [
    relay({ sink: { ...sink, url: withSecret(sink.url) } }),
    relay({ sink: { ...sink, url: withSecret(closed.url) } }),
    stranger(url),
    stranger(Object.assign(new URL(url), { host: new URL(closed.url).host }).href),
  ]) {
    await commit(named('c:1'));
    told.push(await each.drain().then(assert.fail, (error) => error), each);
  }
  assert.doesNotMatch(inspect([heard, warnings, told], { depth: 6, showHidden: true }), new RegExp(secret));
});
