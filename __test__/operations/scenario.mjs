// This folder has a package.json of its own, so the package cannot be found by its name from here.

import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { defer, event } from '../support/fixture.mjs';
import { scenario } from '../support/scripted.mjs';
import { until } from '../support/until.mjs';

const require = createRequire(new URL('../../package.json', import.meta.url));
const BIN = require.resolve(`./${require('./package.json').bin['pg-outbox-relay']}`);
export const { PermanentError } = require('pg-outbox-relay');
export const { createDashboard } = require('pg-outbox-relay/dashboard');

/** More digits than a JavaScript number holds. */
export const BIG = '12345678901234567890.123456789';

export function startCommand(t, args, env, input) {
  const child = spawn(process.execPath, [BIN, ...args], { env: { ...process.env, ...env } });
  defer(t, () => child.kill('SIGKILL'));
  child.stdin.end(input);
  const output = { stdout: '', stderr: '' };
  for (const stream of Object.keys(output)) {
    child[stream].setEncoding('utf8').on('data', (text) => {
      output[stream] += text;
    });
  }
  const ended = once(child, 'close').then(([code]) => ({ code, ...output }));
  const said = (pattern) =>
    until(() => {
      const match = pattern.exec(output.stdout + output.stderr);
      assert(match || child.exitCode === null, `It ended without saying ${pattern}: ${output.stderr}`);
      return match?.[0];
    }, `the command to say ${pattern}`);
  const terminate = () => child.kill('SIGTERM') && ended;
  return { ended, said, terminate };
}

/** A migrated outbox, and the command on it. `run` expects success, and `refused` one line of error. */
export async function operated(t, serverUrl) {
  const context = await scenario(t, serverUrl);
  return { ...context, ...commandOn(t, context.url) };
}

export function commandOn(t, url) {
  const launch = (args, env, input) => startCommand(t, args, { DATABASE_URL: url, ...env }, input);
  async function run(...args) {
    const { code, stdout, stderr } = await launch(args).ended;
    assert.equal(code, 0, stderr);
    return stdout;
  }
  async function refused(args, pattern, exitCode, env) {
    const { code, stderr } = await launch(args, env).ended;
    assert.match(stderr, /^error: .*\n$/);
    assert.match(stderr, pattern);
    assert.equal(code, exitCode);
    return stderr;
  }
  return { launch, run, refused, json: async (...args) => JSON.parse(await run(...args, '--json')) };
}

/** Order 42 is stuck: its first event is dead until its currency is corrected, and two wait behind it. */
export async function stuckOrder(t, { reason = 'Unknown currency EUX', ...fields } = {}) {
  const context = await operated(t);
  const payloadJson = `{"n":1,"currency":"EUX","total":${BIG}}`;
  const first = event('42', 1, { payload: undefined, payloadJson, ...fields });
  const [dead, ...waiting] = await context.commit([first, event('42', 2), event('42', 3)]);
  const delivered = [];
  const publish = (event) => {
    if (event.payload.currency === 'EUX') throw new PermanentError(reason);
    delivered.push(event);
  };
  const running = await context.start({ sink: { type: 'handler', publish } });
  await context.reaches({ dead: 1, waiting: 2 });
  await until(async () => (await context.outbox.relays()).length > 0);
  const deliveries = (count) => until(() => delivered.length >= count, `${count} deliveries`);
  return { ...context, dead, waiting, delivered, deliveries, running };
}

/** Resolves to its URL, with no trailing slash. */
export async function listen(t, handler) {
  const server = createServer(handler).listen(0, '127.0.0.1');
  await once(server, 'listening');
  defer(t, () => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

export function tempFile(t, name, content) {
  const folder = mkdtempSync(join(tmpdir(), 'outbox-operations-'));
  defer(t, () => rmSync(folder, { recursive: true }));
  writeFileSync(join(folder, name), content);
  return join(folder, name);
}
