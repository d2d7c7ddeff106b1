import type { Pool } from 'pg';
import { type Check, expected, isRecord, Misfit, object, optional, text } from './shape';
import { schemaName, tableName } from './table';
import { type Logger, logger } from './warnings';

/** The options of {@link createOutbox}. With neither `pool` nor `connectionString`: `DATABASE_URL`, then `PG*`. */
export interface OutboxOptions {
  /** Your app's pool. Relays open their own few connections with the same settings. It is never ended for you. */
  pool?: Pool;
  /** In place of `pool`: the outbox opens one when it needs one. */
  connectionString?: string;
  /** By default the connection's `search_path` decides. */
  schema?: string;
  /** By default `'outbox'`. */
  table?: string;
  /** Gets the warnings of this outbox's relays. */
  logger?: Logger;
}

const pool: Check<Pool> = (value, path) =>
  isRecord(value) && 'totalCount' in value && isRecord(value.options)
    ? (value as unknown as Pool)
    : expected('a pg Pool (for anything else, give connectionString)', value, path);

const outboxFields = object(
  {
    pool: optional(pool),
    connectionString: optional(text(65_536)),
    schema: optional(schemaName),
    table: optional(tableName),
    logger: optional(logger),
  },
  {
    maxConnections: 'It belongs in outbox.relay().',
    sink: 'It belongs in outbox.relay().',
    retentionMs: 'It is a setting of the table: see outbox.configure().',
  },
);

export const outboxOptions: typeof outboxFields = (value, path) => {
  if (isRecord(value) && 'totalCount' in value) throw new Misfit('Pass the pool as createOutbox({ pool }).');
  const options = outboxFields(value, path);
  if (options.pool && options.connectionString) throw new Misfit('Give pool or connectionString, not both.');
  if (options.table?.includes('.') && !options.schema) {
    throw new Misfit(`${path}.table has a dot in it. Give the schema apart, as { schema, table }.`);
  }
  return options;
};
