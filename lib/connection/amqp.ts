// AMQP addresses, read as amqplib reads them.

import { unescape as decode } from 'node:querystring';
import {
  type Check,
  expected,
  integer,
  isRecord,
  Misfit,
  object,
  oneOrMany,
  optional,
  shortText,
  text,
} from '../shape';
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
  /** Ignored: it is accepted so that an address written for amqplib works. */
  frameMax?: number;
  /** Ignored, as `frameMax` is. */
  channelMax?: number;
  /** Ignored, as `frameMax` is. */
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

const part = optional(text(65_536, { allowEmpty: true }));
const numeric = optional((value, path) => integer(0)(typeof value === 'string' ? Number(value) : value, path));
const addressFields = object(
  {
    protocol: part,
    hostname: part,
    port: numeric,
    username: part,
    password: part,
    vhost: part,
    heartbeat: numeric,
    frameMax: numeric,
    channelMax: numeric,
    locale: part,
  },
  { host: 'It is called hostname.', user: 'It is called username.', pass: 'It is called password.' },
);

const address: Check<AmqpAddress> = (value, path) => {
  if (isRecord(value) && !(value instanceof URL)) return addressFields(value, path);
  const what = 'a URL such as amqp://user:password@host:5672/vhost (in the password, write # / ? as %23 %2F %3F)';
  if (!URL.canParse(String(value))) expected(what, value, path);
  const url = new URL(String(value));
  const anonymous = url.username === '' && url.password === '';
  // An unescaped # / or ? in the password makes the user's name parse as the host.
  if (anonymous && (url.pathname + url.search + url.hash).includes('@')) expected(what, value, path);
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
      vhost: vhost ? shortText(decode(vhost), `The virtual host in ${at}`) : '/',
      heartbeat: Number(heartbeat) || undefined,
      tls: protocol === 'amqps' ? tlsSettings(tls ?? {}, host) : undefined,
    };
  });
}
