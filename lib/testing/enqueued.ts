import { adapt } from '../adapters';
import { checkOpen, type TransactionHandle } from '../adapters/transaction';
import type { Row } from '../enqueue/row';
import { type AnyEvents, type EventMap, fromWire, type OutboxEvent } from '../event';
import { object, optional, parse } from '../shape';
import { explainSqlError, explainWriteError } from '../sql-errors';
import { schemaName, Table, tableName } from '../table';

/** An event as a handler sink would get it, and the time that it is held back until. */
export type EnqueuedEvent<Events extends EventMap = AnyEvents> = OutboxEvent<Events> & { deliverAt: Date | undefined };

const tableOptions = object({ schema: optional(schemaName), table: optional(tableName) });

// A row that is visible while its writer is still in progress was written by this transaction or by one of its
// savepoints, whose ids are never lower. xmin lacks the upper half of an id, so it is measured from our own.
const ownRows = (table: string) => `
  SELECT json_strip_nulls(json_build_object(
    'id', id, 'aggregateType', aggregate_type, 'aggregateId', aggregate_id, 'type', type, 'json', payload::text,
    'body', encode(body, 'base64'), 'contentType', content_type, 'headers', headers::text,
    'correlationId', correlation_id, 'destination', destination, 'deliverAt', deliver_at, 'createdAt', created_at
  ))::text AS event
  FROM ${table} AS stored,
    LATERAL (SELECT pg_current_xact_id()::text::bigint AS own) AS current,
    LATERAL (SELECT (stored.xmin::text::bigint - own) & 4294967295 AS ahead) AS distance
  WHERE processed_at IS NULL
    AND CASE WHEN ahead < 2147483648 THEN pg_xact_status((own + ahead)::text::xid8) = 'in progress' END
  ORDER BY seq`;

/**
 * The events that a transaction has enqueued so far, in order, whether by `enqueue` or by SQL. The transaction must
 * still be open, so that a test can look at them and then roll back.
 */
export async function enqueuedIn<Events extends EventMap = AnyEvents>(
  client: TransactionHandle,
  options: { schema?: string; table?: string } = {},
): Promise<EnqueuedEvent<Events>[]> {
  const transaction = adapt(client);
  const { schema, table: name } = parse(tableOptions, options, 'options');
  const table = new Table(name, schema).sql;
  try {
    await checkOpen(transaction);
    const rows = (await transaction.query(ownRows(table), [])) as { event: string }[];
    const stored: (Row & { createdAt: string })[] = rows.map(({ event }) => JSON.parse(event));
    return stored.map((row) => fromRow(row, Date.parse(row.createdAt))) as EnqueuedEvent<Events>[];
  } catch (error) {
    const explained = explainWriteError(error, table);
    // Its advice would be to grant INSERT.
    throw explained.code === 'PERMISSION_DENIED' ? explainSqlError(error) : explained;
  }
}

export function fromRow(
  { json, body, contentType, headers, deliverAt, ...fields }: Row,
  createdAt: number,
): EnqueuedEvent {
  const bytesAsJson = () =>
    contentType === 'application/json' ? Buffer.from(body ?? '', 'base64').toString() : undefined;
  const wire = { json: body === undefined ? json : bytesAsJson(), base64: body, headers: JSON.parse(headers ?? '{}') };
  return { ...fromWire({ ...fields, ...wire, createdAt }), deliverAt: deliverAt ? new Date(deliverAt) : undefined };
}
