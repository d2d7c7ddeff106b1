import type { Command } from 'commander';
import type { RelayOptions } from '../relay-options';
import { isRecord } from '../shape';
import { type Config, overlay } from './config';
import { log, onOutbox, setting, stopSignal } from './context';
import { probes } from './probes';
import { parseAddress, serve } from './server';
import { sinkFrom, withSinkFlags } from './sink-flags';
import { counted, number, print } from './terminal';
import { commaList, misuse, wholeNumber, yesOrNo } from './values';

interface SourceFlags {
  source?: string;
  streamTable?: string;
  columns?: string;
  slot?: string;
  publication?: string;
  backfill?: boolean;
  skip?: string[];
}

type Flags = SourceFlags & Omit<Config, 'source' | 'sink'> & { once?: boolean };

const count = (flags: string, description: string) => setting(flags, description).argParser(wholeNumber);
const toggle = (flag: string, description: string) =>
  setting(`${flag} [boolean]`, description).argParser(yesOrNo).preset('true');

export function addRelayCommand(program: Command): void {
  const command = program
    .command('relay')
    .description('deliver events until SIGTERM, for services in any language')
    .addOption(setting('--listen <[host:]port>', 'serve /metrics, /healthz and /readyz'))
    .addOption(toggle('--migrate', 'migrate first'))
    .option('--once', 'deliver what is due, and end; fails if an event does')
    .addOption(count('--stop-timeout-ms <ms>', 'the longest that stopping may take'))
    .optionsGroup('Source:')
    .addOption(setting('--source <kind>', 'wal is woken by logical replication').choices(['polling', 'wal']))
    .addOption(count('--interval-ms <ms>', 'how often to look for events'))
    .addOption(setting('--stream-table <name>', "stream another table's inserts from the WAL"))
    .addOption(setting('--columns <mapping>', 'debezium, classic, or pairs such as id=id,payload=body'))
    .addOption(setting('--slot <name>', "the stream's replication slot"))
    .addOption(setting('--publication <name>', "the stream's publication"))
    .addOption(toggle('--backfill', 'first send the rows that are in the streamed table'))
    .addOption(setting('--skip <ids>', 'streamed events to pass over').argParser(commaList))
    .optionsGroup('Delivery:')
    .addOption(setting('--ordering <rule>', 'by default per aggregate').choices(['aggregate', 'none']))
    .addOption(count('--max-attempts <n>', 'failures after which an event is dead; by default no limit'))
    .addOption(setting('--on-dead <rule>', "what a dead event's aggregate does").choices(['wait', 'continue']))
    .addOption(count('--retry-delay-ms <ms>', 'the wait after a first failure'))
    .addOption(count('--max-retry-delay-ms <ms>', 'the longest wait between attempts'))
    .addOption(count('--batch-size <n>', 'the most events that one pass reads'))
    .addOption(count('--max-connections <n>', 'the most database connections'));

  onOutbox<Flags>(withSinkFlags(command), async ({ outbox, flags, config }) => {
    const settings = overlay(config, flags);
    const sink = sinkFrom(command, config) ?? misuse('No broker is set. Set AMQP_URL or KAFKA_BROKERS.');
    const { ordering, maxAttempts, onDead, retryDelayMs, maxRetryDelayMs, batchSize, maxConnections } = settings;
    const rules = { ordering, maxAttempts, onDead, retryDelayMs, maxRetryDelayMs, batchSize, maxConnections };
    const relay = outbox.relay({ ...rules, sink, source: sourceFrom(flags, config) } as RelayOptions);
    const address = settings.listen === undefined ? undefined : parseAddress(settings.listen);
    if (settings.migrate) await outbox.migrate();

    if (flags.once) {
      const { delivered, failed, remaining } = await relay.drain();
      print(`Delivered ${counted(delivered, 'event')}; ${number(failed)} failed, ${number(remaining)} pending.`);
      if (failed > 0) process.exitCode = 1;
      return;
    }

    const stopping = stopSignal();
    const server = address && (await serve(address, probes(relay)));
    try {
      const starting = relay.start({ intervalMs: settings.intervalMs });
      if (await Promise.race([starting.then(() => true), stopping.then(() => false)])) {
        log(`Relaying to ${sink.type}.${server ? ` Metrics are at ${server.url}metrics` : ''}`);
      }
      log(`Stopping on ${await stopping}.`);
      await relay.stop({ timeoutMs: settings.stopTimeoutMs });
      log('Stopped.');
    } finally {
      server?.close();
    }
  });
}

function sourceFrom(flags: SourceFlags, config: Config): unknown {
  const { source, streamTable: table, slot, publication, backfill, skip } = flags;
  const stream = { table, columns: flags.columns && mapping(flags.columns), slot, publication, backfill, skip };
  const file = isRecord(config.source) ? config.source : undefined;
  if (file || table) {
    if (source === 'polling') misuse('--source polling reads the outbox table, so it cannot stream another.');
    return overlay({ type: 'wal', ...file }, stream);
  }
  const stray = Object.entries(stream).find(([, value]) => value);
  return stray ? misuse(`--${stray[0]} needs --stream-table.`) : (source ?? config.source);
}

function mapping(text: string): unknown {
  return text.includes('=') ? Object.fromEntries(commaList(text).map((pair) => pair.split(/\s*=\s*/, 2))) : text;
}
