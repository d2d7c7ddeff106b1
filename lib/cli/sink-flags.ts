// A broker's addresses and secrets, which differ between deployments. Its other options are in the config file.

import type { Command } from 'commander';
import type { Sink } from '../relay-options';
import type { Config } from './config';
import { setting, toggle } from './context';
import { misuse, overlay, readText } from './values';

interface SinkFlags {
  sink?: string;
  amqpUrl?: string;
  exchange?: string;
  routingKey?: string;
  kafkaBrokers?: string;
  topic?: string;
  kafkaTls?: boolean;
  saslMechanism?: string;
  saslUsername?: string;
  saslPassword?: string;
  caFile?: string;
}

const OWN_FLAGS: Record<string, (keyof SinkFlags)[]> = {
  rabbitmq: ['amqpUrl', 'exchange', 'routingKey'],
  kafka: ['kafkaBrokers', 'topic', 'kafkaTls', 'saslMechanism', 'saslUsername', 'saslPassword'],
};

export function withSinkFlags(command: Command): Command {
  return command
    .optionsGroup('Broker:')
    .addOption(setting('--sink <type>', 'by default the one whose address is set').choices(Object.keys(OWN_FLAGS)))
    .addOption(setting('--ca-file <file>', "a private CA for the broker's certificate"))
    .optionsGroup('RabbitMQ:')
    .addOption(setting('--amqp-url <url>', "one URL, or a cluster's with commas between them", 'AMQP_URL'))
    .addOption(setting('--exchange <name>', 'by default events'))
    .addOption(setting('--routing-key <template>', 'by default {type}'))
    .optionsGroup('Kafka:')
    .addOption(setting('--kafka-brokers <list>', 'host:port, with commas between them', 'KAFKA_BROKERS'))
    .addOption(setting('--topic <template>', 'by default outbox.event.{aggregateType}'))
    .addOption(toggle('--kafka-tls', 'connect with TLS'))
    .addOption(setting('--sasl-mechanism <name>', 'plain, scram-sha-256 or scram-sha-512'))
    .addOption(setting('--sasl-username <name>', 'for SASL'))
    .addOption(setting('--sasl-password <password>', 'prefer the variable, which ps does not show'));
}

/** `undefined` if no broker is set anywhere. */
export function sinkFrom(command: Command, { sink: file }: Config): Sink | undefined {
  const flags = command.opts<SinkFlags>();
  const isTyped = (name: string) => command.getOptionValueSource(name) === 'cli';
  const type = flags.sink ?? (file?.type as string | undefined) ?? guessType(flags, file, isTyped);
  if (type === undefined) return undefined;
  if (!Object.hasOwn(OWN_FLAGS, type)) misuse("config.sink.type must be 'rabbitmq' or 'kafka'.");
  const stray = OWN_FLAGS[type === 'kafka' ? 'rabbitmq' : 'kafka']?.find(isTyped);
  if (stray) {
    const option = command.options.find((each) => each.attributeName() === stray);
    misuse(`${option?.long} does not apply to ${type}.`);
  }

  const tls = flags.caFile ? { ...Object(file?.tls), ca: readText(flags.caFile) } : undefined;
  if (type === 'rabbitmq') {
    const { amqpUrl: url, exchange, routingKey } = flags;
    return overlay(file, { type, url, tls, exchange, routingKey }) as Sink;
  }
  const { kafkaBrokers: brokers, topic, kafkaTls } = flags;
  const login = { mechanism: flags.saslMechanism, username: flags.saslUsername, password: flags.saslPassword };
  const sasl = Object.values(login).some(Boolean) ? overlay(Object(file?.sasl), login) : undefined;
  // Asking for TLS must not discard the file's certificates.
  const security = tls ?? (kafkaTls && file?.tls ? undefined : kafkaTls);
  return overlay(file, { type, brokers, topic, tls: security, sasl }) as Sink;
}

function guessType(flags: SinkFlags, file: Config['sink'], isTyped: (name: string) => boolean): string | undefined {
  const candidates = [
    [isTyped('amqpUrl'), isTyped('kafkaBrokers')],
    [file?.url, file?.brokers],
    [flags.amqpUrl, flags.kafkaBrokers],
  ];
  const [rabbitMq, kafka] = candidates.find((pair) => pair.some(Boolean)) ?? [];
  if (rabbitMq && kafka) misuse('Both RabbitMQ and Kafka have an address. Choose one with --sink.');
  if (kafka) return 'kafka';
  return rabbitMq ? 'rabbitmq' : undefined;
}
