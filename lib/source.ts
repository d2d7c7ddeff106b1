import {
  boolean,
  type Check,
  expected,
  isRecord,
  Misfit,
  object,
  oneOf,
  oneOrMany,
  optional,
  text,
  withDefault,
} from './shape';

/** Which column of a streamed table holds which part of an event. */
export interface WalColumns {
  id: string;
  /** `json`, `jsonb`, `text` or `bytea`, or a domain over one. SQL NULL is sent as `null`. */
  payload: string;
  /** Without it, the type is the table's name. */
  type?: string;
  /** Without it, the aggregate's type is the table's name. */
  aggregateType?: string;
  /** Without it, rows reach RabbitMQ in commit order unless one fails, and have no key on Kafka. */
  aggregateId?: string;
  /** A JSON object. */
  headers?: string;
  correlationId?: string;
  destination?: string;
  /** Gives a backfilled event its time, and helps to order a backfill. A streamed event has its commit's time. */
  createdAt?: string;
  /** A backfill leaves out the rows in which it is not null. */
  processedAt?: string;
}

/** Streams the inserts of any table from the write-ahead log. It needs no `migrate`, and never writes to the table. */
export interface WalSource {
  type: 'wal';
  /** `'name'` or `'schema.name'`, spelt as in the catalogue. */
  table: string;
  /** For a schema whose table has a dot in its name. */
  schema?: string;
  /** A mapping, or a preset for Debezium's layout or the classic table's. */
  columns: 'debezium' | 'classic' | WalColumns;
  /** The replication slot, which is made if it is missing. By default a name is made from the table's. */
  slot?: string;
  /** The publication, which is made if it is missing. By default a name is made from the table's. */
  publication?: string;
  /** Sends the rows that are in the table before streaming: once, and again whenever the slot has been lost. */
  backfill?: boolean;
  /** The ids of events that are to be passed over, because they keep failing. */
  skip?: readonly string[];
}

const PRESETS: Record<string, WalColumns> = {
  debezium: { id: 'id', aggregateType: 'aggregatetype', aggregateId: 'aggregateid', type: 'type', payload: 'payload' },
  classic: {
    id: 'id',
    aggregateType: 'aggregate_type',
    aggregateId: 'aggregate_id',
    type: 'type',
    payload: 'payload',
    createdAt: 'created_at',
    processedAt: 'processed_at',
  },
};

const name = text(63);
const mapping = object({
  id: name,
  payload: name,
  type: optional(name),
  aggregateType: optional(name),
  aggregateId: optional(name),
  headers: optional(name),
  correlationId: optional(name),
  destination: optional(name),
  createdAt: optional(name),
  processedAt: optional(name),
});

export const slotName: Check<string> = (value, path) =>
  typeof value === 'string' && /^[a-z\d_]{1,63}$/.test(value)
    ? value
    : expected('up to 63 lower-case letters, digits and underscores', value, path);

const eventId: Check<string> = (value, path) => {
  if (typeof value !== 'number') return text(65_536)(value, path);
  if (Number.isSafeInteger(value)) return String(value);
  throw new Misfit(`${path} is a number that may have lost digits. Put the id in quotes.`);
};

const streamFields = object({
  type: oneOf('wal'),
  table: text(127),
  schema: optional(name),
  columns: (value, path) => {
    if (value === undefined) expected("'debezium', 'classic' or a mapping such as { id, payload }", value, path);
    return mapping(typeof value === 'string' ? PRESETS[oneOf('debezium', 'classic')(value, path)] : value, path);
  },
  slot: optional(slotName),
  publication: optional(name),
  backfill: withDefault(boolean, false),
  skip: withDefault(oneOrMany(eventId), []),
});

function stream(value: unknown, path: string) {
  const fields = streamFields(value, path);
  const parts = fields.schema === undefined ? fields.table.split('.') : [fields.schema, fields.table];
  if (parts.length > 2) throw new Misfit(`${path}.table must be 'name' or 'schema.name'.`);
  const [table, schema] = parts.reverse().map((part) => name(part.replace(/^"(.+)"$/, '$1'), `${path}.table`));
  return { ...fields, schema, table };
}

export const source: Check<'polling' | 'wal' | { stream: ReturnType<typeof stream> }> = (value, path) =>
  isRecord(value) ? { stream: stream(value, path) } : oneOf('polling', 'wal')(value, path);
