import { adapt } from '../adapters';
import { type TransactionHandle, write } from '../adapters/transaction';
import { announceCommit } from '../commits';
import type { AnyEvents, EventMap, NewEvent } from '../event';
import { oneOrMany, parse } from '../shape';
import { explainWriteError } from '../sql-errors';
import { Table } from '../table';
import { traceHeaders } from '../tracing';
import { causes } from './cause';
import { insertStatement } from './insert';
import { addHeaders, type Row, row } from './row';
import { wakeSoon } from './wake-ups';

const rowsOf = oneOrMany(row);
const defaultTable = new Table();

export function parseEvents(input: unknown): Row[] {
  return parse(rowsOf, input, Array.isArray(input) ? 'events' : 'event', 'INVALID_EVENT');
}

/** Reaches the connection before its first `await`, so the INSERT is ahead of whatever the caller sends next. */
export async function enqueueInto(table: Table, client: TransactionHandle, input: unknown): Promise<string | string[]> {
  const transaction = adapt(client);
  const many = Array.isArray(input);
  const rows = parseEvents(input);
  if (rows.length === 0) return [];

  const trace = traceHeaders();
  if (trace) for (const each of rows) addHeaders(each, trace);

  const cause = causes.get(transaction.identity ?? client);
  if (cause?.table.mayBe(table)) {
    cause.enqueued = true;
    for (const each of rows) {
      each.correlationId ??= cause.correlationId;
      each.inboxQueue = cause.key.queue;
      each.inboxMessageId = cause.key.messageId;
    }
  }

  const written = write(transaction, insertStatement(table, rows));
  const scheduled = rows.some(({ deliverAt }) => deliverAt !== undefined);
  transaction.afterCommit?.(() => announceCommit(table, scheduled));
  try {
    await written;
  } catch (error) {
    throw explainWriteError(error, table.sql);
  }
  if (!transaction.afterCommit) wakeSoon(table, scheduled);
  const ids = rows.map(({ id }) => id);
  return many ? ids : (ids[0] as string);
}

/**
 * Writes an event to the table `outbox` in the transaction that `client` has open, and resolves to its id.
 * It needs no set-up; use {@link createOutbox} for another table or schema.
 */
export function enqueue<Events extends EventMap = AnyEvents>(
  client: TransactionHandle,
  event: NoInfer<NewEvent<Events>>,
): Promise<string>;
/** Writes several events in one statement, and resolves to their ids in order. */
export function enqueue<Events extends EventMap = AnyEvents>(
  client: TransactionHandle,
  events: readonly NoInfer<NewEvent<Events>>[],
): Promise<string[]>;
export function enqueue(client: TransactionHandle, input: unknown): Promise<string | string[]> {
  return enqueueInto(defaultTable, client, input);
}
