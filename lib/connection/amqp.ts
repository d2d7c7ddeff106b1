// AMQP addresses, read as amqplib reads them.

import { unescape as decode } from 'node:querystring';
import { type Check, expected, isRecord, Misfit, oneOrMany, optional } from '../shape';
import { type TlsOptions, type TlsSettings, tlsOptions, tlsSettings } from './tls';

/** amqplib's object form of a URL. */
export interface AmqpAddress {
  protocol?: string;
  hostname?: string;
  port?: number;
  username?: string;
  password?: string;
  vhost?: string;
  /** In seconds. */
  heartbeat?: number;
  frameMax?: number;
  channelMax?: number;
  locale?: string;
}

/** How to reach RabbitMQ. */
export interface AmqpConnection {
  /** An `amqp://` or `amqps://` URL, or one for each node of a cluster. By default `AMQP_URL`. */
  url?: string | AmqpAddress | readonly (string | AmqpAddress)[];
  /** For `amqps://`: a private CA, a client certificate and so on. */
  tls?: TlsOptions;
}

export interface AmqpNode {
  host: string;
  port: number;
  username: string;
  password: string;
  vhost: string;
  heartbeat?: number;
  tls?: TlsSettings;
}

const address: Check<AmqpAddress> = (value, path) => {
  if (isRecord(value) && !(value instanceof URL)) return value;
  const what = 'a URL such as amqp://user:password@host:5672/vhost (in the password, write # / ? as %23 %2F %3F)';
  if (!URL.canParse(String(value))) expected(what, value, path);
  const url = new URL(String(value));
  const anonymous = url.username === '' && url.password === '';
  return {
    protocol: url.protocol.slice(0, -1),
    hostname: url.hostname.replace(/^\[|\]$/g, ''),
    port: Number(url.port),
    username: anonymous ? undefined : decode(url.username),
    password: anonymous ? undefined : decode(url.password),
    vhost: url.pathname.slice(1),
    heartbeat: Number(url.searchParams.get('heartbeat')),
  };
};

export function amqpNodes(options: { url: unknown; tls: unknown }, path: string): AmqpNode[] {
  const given = options.url ?? process.env.AMQP_URL;
  if (!given) throw new Misfit(`RabbitMQ's address is missing: set ${path}.url, or AMQP_URL in the environment.`);
  const at = options.url ? `${path}.url` : 'AMQP_URL';
  const addresses = oneOrMany(address)(typeof given === 'string' ? given.split(/,\s*(?=amqps?:\/\/)/) : given, at);
  if (addresses.length === 0) expected('at least one URL', undefined, at);
  const tls = optional(tlsOptions)(options.tls, `${path}.tls`);

  return addresses.map(({ protocol = 'amqp', hostname, port, username, password, vhost, heartbeat }) => {
    if (protocol !== 'amqp' && protocol !== 'amqps') throw new Misfit(`${at} must begin with amqp:// or amqps://.`);
    if (tls && protocol === 'amqp') throw new Misfit(`${path}.tls is set, so ${at} must begin with amqps://.`);
    const host = hostname || 'localhost';
    const guest = username === undefined && password === undefined ? 'guest' : '';
    return {
      host,
      port: Number(port) || (protocol === 'amqp' ? 5672 : 5671),
      username: username ?? guest,
      password: password ?? guest,
      vhost: vhost ? decode(vhost) : '/',
      heartbeat: Number(heartbeat) || undefined,
      tls: protocol === 'amqps' ? tlsSettings(tls ?? {}, host) : undefined,
    };
  });
}
