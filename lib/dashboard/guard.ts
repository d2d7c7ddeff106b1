// Keeps other sites from using an operator's browser: the Host check stops DNS rebinding, and the others forged requests.

import type { IncomingMessage } from 'node:http';
import { type Check, expected } from '../shape';
import { Refusal } from './http';

function parseHost(host: unknown): URL | undefined {
  const isPlain = typeof host === 'string' && /^[\w.:[\]-]+$/.test(host) && URL.canParse(`http://${host}`);
  return isPlain ? new URL(`http://${host}`) : undefined;
}

export const hostName: Check<URL> = (value, path) =>
  parseHost(value) ?? expected("a host name such as 'admin.example.com', with no scheme or path", value, path);

export const isLoopback = (name: string) => /^(localhost|127(\.\d{1,3}){3}|::1|\[::1\])$/.test(name);

export function checkSite({ headers }: IncomingMessage, hosts: URL[]): void {
  const host = parseHost(headers.host ?? headers[':authority']);
  if (!host || !(isLoopback(host.hostname) || hosts.some(({ hostname }) => hostname === host.hostname))) {
    throw new Refusal(403, "This Host is not allowed. Add it to the dashboard's hosts option, or to --allow-host.");
  }
  if (headers.origin === undefined) return;
  // Behind a proxy that rewrites Host, the page's origin is one of the listed names.
  const origin = URL.canParse(headers.origin) ? new URL(headers.origin).host : undefined;
  if (![host, ...hosts].some((allowed) => allowed.host === origin)) {
    throw new Refusal(403, 'Requests from another origin are refused.');
  }
}

/** A link from another site may open the page, but only the page may call its API. */
export function checkApiCall({ headers, method }: IncomingMessage): void {
  if (['cross-site', 'same-site'].includes(String(headers['sec-fetch-site']))) {
    throw new Refusal(403, 'Requests from another origin are refused.');
  }
  // No form can send this type, and another site's script would need a preflight, which is never granted.
  if (method === 'POST' && !/^application\/json\s*(;|$)/i.test(headers['content-type'] ?? '')) {
    throw new Refusal(415, 'An action must be sent as application/json.');
  }
}
