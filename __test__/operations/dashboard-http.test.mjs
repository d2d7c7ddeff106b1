import assert from 'node:assert/strict';
import { once } from 'node:events';
import { request } from 'node:http';
import { text } from 'node:stream/consumers';
import { describe, test } from 'node:test';
import { defer } from '../support/fixture.mjs';
import { library } from './libraries.mjs';
import { createDashboard, listen, operated } from './scenario.mjs';

const TOKEN = 'a-token-that-is-long-enough';
const authorize = () => true;

/** Unlike fetch, it can set Host. A body makes it a POST. */
async function call(url, headers, body) {
  const method = body === undefined ? 'GET' : 'POST';
  const outgoing = request(url, { method, headers: { 'content-type': 'application/json', ...headers } });
  const [response] = await once(outgoing.end(typeof body === 'object' ? JSON.stringify(body) : body), 'response');
  return { status: response.statusCode, headers: response.headers, body: await text(response) };
}
const statusOf = async (...args) => (await call(...args)).status;

const FRAMEWORKS = {
  'node:http': (t, handler) => listen(t, handler),
  async Express(t, handler) {
    const { default: express } = await library('express');
    return listen(t, express().use(express.json()).use('/admin/outbox', handler));
  },
  async Fastify(t, handler) {
    const app = (await library('fastify')).default({ forceCloseConnections: true });
    for (const path of ['/admin/outbox', '/admin/outbox/*']) app.all(path, handler);
    defer(t, () => app.close());
    return app.listen({ host: '127.0.0.1', port: 0 });
  },
};

describe("the dashboard's server", { concurrency: 3 }, () => {
  for (const [name, mount] of Object.entries(FRAMEWORKS)) {
    test(`works under any path in ${name}`, async (t) => {
      const { outbox, write } = await operated(t);
      const [id] = await write('a:1');
      const origin = await mount(t, createDashboard({ outbox, authorize, actions: true }));
      const page = await fetch(`${origin}/admin/outbox`);
      assert.equal(page.url, `${origin}/admin/outbox/`);
      assert.match(page.headers.get('content-security-policy'), /^default-src 'none'(?!.*(unsafe|http|\*))/);
      for (const [, link] of (await page.text()).matchAll(/(?:src|href)="(.+?)"/g)) {
        assert.equal(await statusOf(page.url + link), 200, link);
      }
      assert.equal((await call(`${page.url}_/api/discard`, { origin }, { id })).body, '{"count":1}');
    });
  }

  test('needs an authorize function, and only true lets a request in', async (t) => {
    const { outbox } = await operated(t);
    assert.throws(() => createDashboard({ outbox }), { code: 'INVALID_OPTION', message: /authorize is missing/ });
    t.mock.method(console, 'error', () => {});
    const cases = [
      [() => undefined, 403],
      [async () => false, 403],
      [() => 'yes', 403],
      [() => Promise.reject(new Error('secret')), 500],
    ];
    for (const [authorize, expected] of cases) {
      const url = await listen(t, createDashboard({ outbox, authorize }));
      for (const path of ['/', '/_/main.mjs', '/_/api/events']) {
        const { status, body } = await call(url + path);
        assert.deepEqual([status, body.includes('secret')], [expected, false]);
      }
    }
  });

  test('changes nothing unless actions are on and the caller may write', async (t) => {
    const { outbox, write } = await operated(t);
    const [id] = await write('a:1');
    for (const options of [{ authorize }, { actions: true, authorize: (_, access) => access === 'read' }]) {
      const url = await listen(t, createDashboard({ outbox, ...options }));
      assert.equal(await statusOf(`${url}/_/api/overview`), 200);
      for (const action of ['retry', 'discard', 'pause', 'resume']) {
        assert.equal(await statusOf(`${url}/_/api/${action}`, {}, { id }), 403);
      }
    }
    assert.equal((await outbox.list()).length, 1);
  });

  test('refuses a foreign Host or Origin, a form, an action by GET and bad input', async (t) => {
    const { outbox, write } = await operated(t);
    const [id] = await write('a:1');
    const url = await listen(t, createDashboard({ outbox, authorize, actions: true, hosts: ['admin.example'] }));
    const discard = `${url}/_/api/discard`;
    const foreign = [
      ...['other.example', 'localhost.other.example', '127.0.0.1.other.example'].map((host) => ({ host })),
      ...['https://other.example', 'null', 'http://127.0.0.1:1'].map((origin) => ({ origin })),
      { 'sec-fetch-site': 'cross-site' },
    ];
    for (const headers of foreign) {
      assert.deepEqual(
        [await statusOf(`${url}/_/api/events`, headers), await statusOf(discard, headers, { id })],
        [403, 403],
      );
    }
    assert.equal(await statusOf(discard, { 'content-type': 'text/plain' }, { id }), 415);
    for (const path of [`api/discard?id=${id}`, '..%2Findex.ts', 'tsconfig.json', 'api/constructor']) {
      assert.equal(await statusOf(`${url}/_/${path}`), 404, path);
    }
    for (const body of ['{', 'null', {}, { id: 'x' }]) assert.equal(await statusOf(discard, {}, body), 400);
    assert.equal(await statusOf(discard, {}, ' '.repeat(17 << 20)), 413);
    assert.equal((await outbox.list()).length, 1);
    assert.equal(await statusOf(discard, { host: 'admin.example', origin: 'https://admin.example' }, { id }), 200);
  });

  test('from the command it is on the loopback address and read-only, and on no other without a token', async (t) => {
    const { launch, refused } = await operated(t);
    await refused(['dashboard', '--listen', '0.0.0.0:0'], /needs a token/, 2);
    await refused(['dashboard', '--allow-host', 'admin.example'], /needs a token/, 2);
    await refused(['dashboard', '--token', 'short'], /at least 16/, 2);
    const dashboard = launch(['dashboard', '--listen', '0'], { OUTBOX_DASHBOARD_TOKEN: TOKEN });
    const url = await dashboard.said(/http:\/\/127\.0\.0\.1:\d+\//);
    assert.match((await call(url)).headers['www-authenticate'], /^Basic/);
    assert.equal(await statusOf(url, { authorization: `Bearer ${TOKEN}x` }), 401);
    assert.equal(await statusOf(url, { authorization: `Basic ${btoa(`me:${TOKEN}`)}` }), 200);
    assert.equal(await statusOf(`${url}_/api/pause`, { authorization: `Bearer ${TOKEN}` }, {}), 403);
    assert.equal((await dashboard.terminate()).code, 0);
  });
});
