// The page is at the handler's path, and all else below `_/`. Its links are relative, so the path need not be known.

import type { IncomingMessage, ServerResponse } from 'node:http';
import { OutboxError } from '../errors';
import { parse } from '../shape';
import { reads, writes } from './api';
import { loadAssets } from './assets';
import { checkApiCall, checkSite } from './guard';
import { type Answer, json, Refusal, readJson, send } from './http';
import { type DashboardOptions, type DashboardRequest, dashboardOptions } from './options';

export type { DashboardOptions, DashboardOutbox, DashboardRequest } from './options';

/** Answers every request that it is given, and never rejects. */
export type DashboardHandler<Request extends DashboardRequest = IncomingMessage> = (
  request: Request,
  response: ServerResponse | { raw: ServerResponse; hijack(): unknown },
) => Promise<void>;

/** Makes a request handler for Express, Fastify or node:http. Give it one path, and all that is below that path. */
export function createDashboard<Request extends DashboardRequest = IncomingMessage>(
  options: DashboardOptions<Request>,
): DashboardHandler<Request> {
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
}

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
