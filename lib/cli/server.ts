import { once } from 'node:events';
import { createServer, type RequestListener } from 'node:http';
import { type AddressInfo, isIPv6 } from 'node:net';
import { messageOf } from '../errors';
import { misuse } from './values';

export interface Address {
  host: string;
  port: number;
}

export const bracketed = (host: string) => (isIPv6(host) ? `[${host}]` : host);

/** A port alone is on the loopback address. */
export function parseAddress(text: string): Address {
  const [, ipv6, host, port] = /^(?:\[(.+)\]:|([^:]+):)?(\d+)$/.exec(text) ?? [];
  if (!port || Number(port) > 65_535) misuse('--listen must be a port, or host:port such as 0.0.0.0:9464.');
  return { host: ipv6 ?? host ?? '127.0.0.1', port: Number(port) };
}

export async function serve({ host, port }: Address, listener: RequestListener) {
  const server = createServer(listener).listen(port, host);
  await once(server, 'listening').catch((error) => {
    throw new Error(`Cannot listen (${messageOf(error)}). Choose another address with --listen.`);
  });
  return {
    url: `http://${bracketed(host)}:${(server.address() as AddressInfo).port}/`,
    close: () => server.close().closeAllConnections(),
  };
}
