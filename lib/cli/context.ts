// What every command shares. A flag counts before its variable, and that before the config file.

import { type Command, Option } from 'commander';
import { OutboxError } from '../errors';
import { createOutbox, type Outbox } from '../outbox';
import { isRecord } from '../shape';
import { type Config, readConfig } from './config';
import { note, oneLine } from './terminal';
import { yesOrNo } from './values';
import { inCommandTerms } from './wording';

interface TableFlags {
  config?: string;
  databaseUrl?: string;
  schema?: string;
  table?: string;
}

export interface Context<Flags> {
  outbox: Outbox;
  flags: Flags;
  args: string[];
  config: Config;
}

/** A flag that can also be set by a variable: by default `OUTBOX_` and its name. */
export function setting(flags: string, description: string, variable?: string): Option {
  const option = new Option(flags, description);
  const name = variable ?? `OUTBOX_${option.name().toUpperCase().replaceAll('-', '_')}`;
  // Compose files and charts leave a variable empty to mean that it is not set.
  if (process.env[name] === '') delete process.env[name];
  return option.env(name);
}

export const toggle = (flag: string, description: string) =>
  setting(`${flag} [boolean]`, description).argParser(yesOrNo).preset('true');

export const log = (line: string) => note(`${new Date().toISOString()} ${oneLine(inCommandTerms(line))}`);

/** Whoever streams a table has no need of an outbox table, and should not be told to make one. */
export function inViewOf({ source }: Config, error: unknown): unknown {
  if (!isRecord(source) || !(error instanceof OutboxError) || error.code !== 'SCHEMA_MISSING') return error;
  const message =
    'The config streams a table, and this command reads only an outbox table, of which there is none. ' +
    "For a streamed table, see `pg-outbox-relay doctor` and the relay's /metrics.";
  return new OutboxError(error.code, message, { cause: error });
}

/** Completes a command: `work` gets an outbox, which is closed after it. */
export function onOutbox<Flags>(command: Command, work: (context: Context<Flags>) => Promise<void>): void {
  command
    .optionsGroup('Database:')
    .addOption(setting('--database-url <url>', 'without it, the PG* variables apply', 'DATABASE_URL'))
    .addOption(setting('--schema <name>', "by default the connection's search_path decides"))
    .addOption(setting('--table <name>', 'by default outbox'))
    .addOption(setting('-c, --config <file>', "the relay's settings, as YAML or JSON"))
    .action(async () => {
      const flags = command.opts<TableFlags>();
      const config = readConfig(flags.config);
      const outbox = createOutbox({
        connectionString: flags.databaseUrl ?? config.databaseUrl,
        schema: flags.schema ?? config.schema,
        table: flags.table ?? config.table,
        logger: { warn: log },
      });
      try {
        await work({ outbox, flags: flags as Flags, args: command.args, config });
      } catch (error) {
        throw inViewOf(config, error);
      } finally {
        await outbox.close();
      }
    });
}

/** Resolves at the first SIGTERM or SIGINT. A second one ends the process as it would any other. */
export function stopSignal(): Promise<string> {
  const signals = ['SIGTERM', 'SIGINT'];
  return new Promise((resolve) => {
    const stop = (signal: string) => {
      for (const each of signals) process.off(each, stop);
      resolve(signal);
    };
    for (const each of signals) process.on(each, stop);
  });
}
