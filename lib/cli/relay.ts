import type { Command } from 'commander';
import type { RelayOptions } from '../relay-options';
import { log, onOutbox, setting, stopSignal, toggle } from './context';
import { probes } from './probes';
import { parseAddress, serve } from './server';
import { sinkFrom, withSinkFlags } from './sink-flags';
import { counted, number, print } from './terminal';
import { misuse, overlay } from './values';

interface Flags {
  listen?: string;
  migrate?: boolean;
  once?: boolean;
}

export function addRelayCommand(program: Command): void {
  const command = program
    .command('relay')
    .description('deliver events until SIGTERM, for services in any language')
    .addOption(setting('--listen <[host:]port>', 'serve /metrics, /healthz and /readyz'))
    .addOption(toggle('--migrate', 'migrate first'))
    .option('--once', 'deliver what is due, and end; fails if an event does')
    .addHelpText('after', '\nThe source, retries and all other options of outbox.relay() go in the --config file.');

  onOutbox<Flags>(withSinkFlags(command), async ({ outbox, flags, config }) => {
    const settings = overlay(config, { listen: flags.listen, migrate: flags.migrate });
    const { databaseUrl, schema, table, listen, migrate, intervalMs, stopTimeoutMs, ...options } = settings;
    const sink = sinkFrom(command, config) ?? misuse('No broker is set. Set AMQP_URL or KAFKA_BROKERS.');
    const relay = outbox.relay({ ...options, sink } as RelayOptions);
    const address = listen === undefined ? undefined : parseAddress(listen);
    if (migrate) await outbox.migrate();

    if (flags.once) {
      const { delivered, failed, remaining } = await relay.drain();
      print(`Delivered ${counted(delivered, 'event')}; ${number(failed)} failed, ${number(remaining)} pending.`);
      if (failed > 0) process.exitCode = 1;
      return;
    }

    const stopping = stopSignal();
    const server = address && (await serve(address, probes(relay)));
    try {
      const starting = relay.start({ intervalMs });
      if (await Promise.race([starting.then(() => true), stopping.then(() => false)])) {
        log(`Relaying to ${sink.type}.${server ? ` Metrics are at ${server.url}metrics` : ''}`);
      }
      log(`Stopping on ${await stopping}.`);
      await relay.stop({ timeoutMs: stopTimeoutMs });
      log('Stopped.');
    } finally {
      server?.close();
    }
  });
}
