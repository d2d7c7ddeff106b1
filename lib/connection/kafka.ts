// librdkafka's settings, from the options and from what the guarantees need.

import { type Check, expected, isRecord, Misfit, object, oneOf, oneOrMany, optional, text } from '../shape';
import { type TlsOptions, tlsOptions, tlsSettings } from './tls';

/** How to reach Kafka. */
export interface KafkaConnection {
  /** `host:port` of one or more brokers, as a list or with commas between them. */
  brokers: string | readonly string[];
  /** `true` trusts what Node trusts. */
  tls?: boolean | Omit<TlsOptions, 'pfx' | 'servername'>;
  sasl?: { mechanism: 'plain' | 'scram-sha-256' | 'scram-sha-512'; username: string; password: string };
  /** More librdkafka settings, by their own names. Those that would break a guarantee are refused. */
  config?: Record<string, string | number | boolean>;
}

export type KafkaSettings = Record<string, string>;

/** Settings that only we may choose: the value, if we set one, and what another would break. */
export type Guarded = Record<string, [value: string | undefined, reason: string]>;

const ALIASES: Record<string, string> = {
  'request.required.acks': 'acks',
  'max.in.flight': 'max.in.flight.requests.per.connection',
  retries: 'message.send.max.retries',
  'delivery.timeout.ms': 'message.timeout.ms',
  'queue.buffering.max.ms': 'linger.ms',
  'compression.type': 'compression.codec',
  'metadata.broker.list': 'bootstrap.servers',
  'auto.commit.enable': 'enable.auto.commit',
  'sasl.mechanisms': 'sasl.mechanism',
};

const broker = text(1024);
const brokers: Check<string> = (value, path) => {
  const list = oneOrMany(broker)(value, path).flatMap((entry) => entry.split(',').map((part) => part.trim()));
  const addresses = list.filter((entry) => entry !== '').map((entry) => entry.replace(/^(kafka|plaintext):\/\//i, ''));
  if (addresses.length > 0 && addresses.every((entry) => /^[\w.:[\]-]+$/.test(entry))) return addresses.join(',');
  return expected('one or more host:port (TLS and credentials go in tls and sasl)', value, path);
};

const mechanism = oneOf('plain', 'scram-sha-256', 'scram-sha-512');
const secret = text(65_536);

const passedThrough: Check<KafkaSettings> = (value, path) => {
  if (!isRecord(value)) expected('an object', value, path);
  const entries = Object.entries(value).filter(([, entry]) => entry !== undefined);
  return Object.fromEntries(
    entries.map(([name, entry]) => {
      if (!['string', 'number', 'boolean'].includes(typeof entry))
        expected('a plain value', entry, `${path}['${name}']`);
      return [name, String(entry)];
    }),
  );
};

export const kafkaFields = {
  brokers,
  tls: optional((value, path) => (typeof value === 'boolean' ? (value ? {} : undefined) : tlsOptions(value, path))),
  sasl: optional(
    object({
      mechanism: (value, path) => mechanism(typeof value === 'string' ? value.toLowerCase() : value, path),
      username: secret,
      password: secret,
    }),
  ),
  config: optional(passedThrough),
};

export const kafkaMisplaced = { ssl: 'It is called tls here.', clientId: "Give config: { 'client.id': ... }." };

type Checked = { [Name in keyof typeof kafkaFields]: ReturnType<(typeof kafkaFields)[Name]> };

export function kafkaSettings(
  options: Checked,
  defaults: KafkaSettings,
  guarded: Guarded,
  path: string,
): KafkaSettings {
  const { brokers, tls, sasl, config = {} } = options;
  const settings: KafkaSettings = {
    'bootstrap.servers': brokers,
    'client.id': 'pg-outbox-relay',
    'security.protocol': `${sasl ? 'sasl_' : ''}${tls ? 'ssl' : 'plaintext'}`,
    'socket.nagle.disable': 'true',
    'socket.keepalive.enable': 'true',
    // So that a broker that comes back is found soon, and one that is silent is given up.
    'reconnect.backoff.max.ms': '1000',
    'socket.connection.setup.timeout.ms': '4000',
    ...(tls && sslSettings(tls, `${path}.tls`)),
    ...(sasl && {
      'sasl.mechanism': sasl.mechanism.toUpperCase(),
      'sasl.username': sasl.username,
      'sasl.password': sasl.password,
    }),
    ...defaults,
  };
  for (const [name, [value]] of Object.entries(guarded)) if (value !== undefined) settings[name] = value;
  for (const [given, value] of Object.entries(config)) {
    const bare = given.replace(/^topic\.(?!metadata|blacklist)/, '');
    const name = ALIASES[bare] ?? bare;
    const [ours, reason] = guarded[name] ?? (name.startsWith('test.') ? [undefined, 'it fakes the cluster'] : []);
    if (reason && value !== ours && !(name === 'acks' && value === '-1')) {
      throw new Misfit(`${path}.config may not change ${given}: ${reason}.`);
    }
    settings[name] = value;
  }
  return settings;
}

function sslSettings(options: TlsOptions, path: string): KafkaSettings {
  if (options.pfx || options.servername) throw new Misfit(`${path} for Kafka takes no pfx and no servername.`);
  const { ca, cert, key, verify } = tlsSettings(options, 'kafka');
  return {
    'ssl.ca.pem': ca,
    'enable.ssl.certificate.verification': String(verify !== 'nothing'),
    'ssl.endpoint.identification.algorithm': verify === 'chainAndName' ? 'https' : 'none',
    ...(cert && key && { 'ssl.certificate.pem': cert, 'ssl.key.pem': key }),
  };
}
