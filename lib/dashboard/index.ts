// The page is at the handler's path, and all else below `_/`. Its links are relative, so the path need not be known.

import type { IncomingMessage } from 'node:http';
import type * as Public from '../../dashboard';
import { OutboxError } from '../errors';
import {
  boolean,
  type Check,
  callback,
  expected,
  object,
  oneOrMany,
  optional,
  parse,
  shortText,
  withDefault,
} from '../shape';
import { reads, writes } from './api';
import { loadAssets } from './assets';
import { checkApiCall, checkSite, hostName } from './guard';
import { type Answer, json, Refusal, readJson, send } from './http';

const outbox: Check<Public.DashboardOutbox> = (value, path) =>
  typeof Object(value).failures === 'function'
    ? (value as Public.DashboardOutbox)
    : expected('what createOutbox returned', value, path);

const dashboardOptions = object({
  outbox,
  authorize: callback<(request: unknown, access: 'read' | 'write') => unknown>(),
  actions: withDefault(boolean, false),
  hosts: withDefault(oneOrMany(hostName), []),
  challenge: optional(shortText),
});

export const createDashboard: typeof Public.createDashboard = (options) => {
  const { outbox, authorize, actions, hosts, challenge } = parse(dashboardOptions, options, 'options');
  const [assets, readers, writers] = [loadAssets(), reads(outbox), writes(outbox)];

  async function answer(request: object, raw: IncomingMessage): Promise<Answer> {
    checkSite(raw, hosts);
    const isWrite = raw.method === 'POST';
    if ((await authorize(request, isWrite ? 'write' : 'read')) !== true) {
      if (challenge) throw new Refusal(401, 'Sign in first.', { 'www-authenticate': challenge });
      throw new Refusal(403, 'You are not allowed to do this.');
    }
    if (!isWrite && raw.method !== 'GET' && raw.method !== 'HEAD') {
      throw new Refusal(405, 'This method is not allowed.', { allow: 'GET, HEAD, POST' });
    }

    // Express takes the mount's path off `url`, and with it the sign of a trailing slash.
    const { originalUrl = raw.url, body } = request as { originalUrl?: string; body?: unknown };
    const { pathname, search, searchParams } = new URL(`http://dashboard/${originalUrl?.replace(/^\//, '')}`);
    const [, api, name = ''] = /\/_\/(api\/)?([^/]+)$/.exec(pathname) ?? [];
    if (api) checkApiCall(raw);

    if (isWrite) {
      if (!actions) throw new Refusal(403, 'The dashboard is read-only. Switch actions on to change events.');
      const write = api && writers.get(name);
      if (write) return json(await write(await readJson(raw, body)));
    } else if (api) {
      const read = readers.get(name);
      if (read) return json({ ...(await read(Object.fromEntries(searchParams))), actions });
    } else if (name || pathname.endsWith('/')) {
      const asset = assets.get(name || 'index.html');
      if (asset) return asset;
    } else {
      return { status: 302, headers: { location: `./${pathname.split('/').at(-1)}/${search}` } };
    }
    throw new Refusal(404, 'There is no such page.');
  }

  return async (request, response) => {
    if ('hijack' in response) response.hijack();
    const raw = ('raw' in request ? request.raw : request) as IncomingMessage;
    send('hijack' in response ? response.raw : response, await answer(request, raw).catch(explain));
  };
};

function explain(error: unknown): Answer {
  if (error instanceof Refusal) return json({ error: error.message }, error.status, error.headers);
  // By name, since the outbox may come from another copy of this package.
  if (Object(error).name === OutboxError.name) {
    const { code, message } = error as OutboxError;
    return json({ error: message, code }, code.startsWith('INVALID_') ? 400 : 503);
  }
  // It may come from authorize, so its text is not for a caller who is still unknown.
  console.error('pg-outbox-relay: a dashboard request failed:', error);
  return json({ error: "The request failed. See the server's log." }, 500);
}
