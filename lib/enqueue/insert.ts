// The INSERT for one row or many. Every parameter is a string, the one type that all drivers pass on unchanged.

import type { Statement } from '../adapters/transaction';
import { OutboxError } from '../errors';
import type { Table } from '../table';
import type { Row } from './row';

/** jsonb, which carries the batch, holds less than 256 MiB. */
const MAX_BATCH_CHARS = 64 * 1024 * 1024;
/** Valid JSON text cannot hold a raw control character. */
const SEPARATOR = 30;

interface Column {
  name: string;
  field: keyof Row;
  cast: (text: string) => string;
}

const column = (name: string, field: keyof Row, cast = (text: string) => text): Column => ({ name, field, cast });
const COLUMNS = [
  column('id', 'id', (text) => `${text}::uuid`),
  column('aggregate_type', 'aggregateType'),
  column('aggregate_id', 'aggregateId'),
  column('type', 'type'),
  column('headers', 'headers', (text) => `${text}::jsonb`),
  column('correlation_id', 'correlationId'),
  column('destination', 'destination'),
  column('deliver_at', 'deliverAt', (text) => `${text}::timestamptz`),
  column('body', 'body', (text) => `decode(${text}, 'base64')`),
  column('content_type', 'contentType'),
  column('inbox_queue', 'inboxQueue'),
  column('inbox_message_id', 'inboxMessageId'),
];

/** The INSERT of one row, by its table and columns. Making the text anew would cost as much as checking the event. */
const singles = new WeakMap<Table, Map<string, string>>();

function single(table: Table, used: Column[], condition: string | undefined): string {
  const known = singles.get(table) ?? new Map<string, string>();
  const key = used.reduce((bits, column) => bits | (1 << COLUMNS.indexOf(column)), 0) + (condition ?? '');
  let sql = known.get(key);
  if (sql === undefined) {
    const values = `$1::text::jsonb, ${used.map(({ cast }, i) => cast(`$${i + 2}::text`)).join(', ')}`;
    sql = `${into(table, used)} ${condition ? `SELECT ${values} WHERE ${condition}` : `VALUES (${values})`}`;
    singles.set(table, known.set(key, sql));
  }
  return sql;
}

const into = (table: Table, used: Column[]) =>
  `INSERT INTO ${table.sql} (payload, ${used.map(({ name }) => name).join(', ')})`;

export function insertStatement(table: Table, rows: Row[]): Statement {
  const used = COLUMNS.filter(({ field }) => rows.some((row) => row[field] !== undefined));

  const [first] = rows;
  if (first && rows.length === 1) {
    return {
      sql: (condition) => single(table, used, condition),
      values: [first.json, ...used.map(({ field }) => first[field] as string)],
      single: true,
    };
  }

  // Two parameters whatever the number of rows. The function scan keeps their order, and so does the sequence.
  const size = rows.reduce(
    (sum, row) => used.reduce((n, c) => n + (row[c.field]?.length ?? 0), sum + row.json.length),
    0,
  );
  if (size > MAX_BATCH_CHARS) {
    const advice = 'Split them over several calls in the same transaction.';
    throw new OutboxError('INVALID_EVENT', `These events take over 64 MiB, the limit of one call. ${advice}`);
  }
  const select = `SELECT payload::jsonb, ${used.map(({ cast }, i) => cast(`(fields->>${i})`)).join(', ')}
    FROM ROWS FROM (string_to_table($1::text, chr(${SEPARATOR})), jsonb_array_elements($2::text::jsonb))
      AS event (payload, fields)`;
  return {
    sql: (condition) => `${into(table, used)} ${select} WHERE ${condition ?? 'true'}`,
    values: [
      rows.map((row) => row.json).join(String.fromCharCode(SEPARATOR)),
      JSON.stringify(rows.map((row) => used.map(({ field }) => row[field]))),
    ],
  };
}
