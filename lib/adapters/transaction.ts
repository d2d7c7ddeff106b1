import { OutboxError } from '../errors';

/** A `pg` client on which `BEGIN` has run. */
export type TransactionHandle = object;

/** What this package needs of an open transaction. */
export interface TransactionAdapter {
  /** Runs one statement with the parameters `$1`, `$2`, ... and resolves to its rows. */
  query(sql: string, values: string[]): Promise<readonly unknown[]>;
  /** Calls back once the transaction has ended, so that relays in this process need not wait for their next poll. */
  afterCommit?(callback: () => void): void;
  /** True if the next statement is certain to run inside the transaction. Otherwise the server is asked. */
  readonly isOpen?: boolean;
}

/** An INSERT that takes effect only where `condition` holds. */
export interface Statement {
  sql(condition?: string): string;
  values: string[];
  returnsRows?: boolean;
}

export function notInTransaction(what: string): OutboxError {
  return new OutboxError(
    'NOT_IN_TRANSACTION',
    `${what}, so nothing was written: it must commit together with the data that it is about. ` +
      'Pass a client on which BEGIN has run, or use outbox.transaction().',
  );
}

// A local setting ends with its transaction, so a later statement sees it only from inside the same one.
const MARK = "SELECT set_config('pg_outbox_relay.in_transaction', 'on', true)";
const MARKED = "current_setting('pg_outbox_relay.in_transaction', true) = 'on'";

/** Runs the statement if, and only if, it is inside a transaction. Resolves to the number of rows that it returned. */
export async function write(transaction: TransactionAdapter, { sql, values, returnsRows }: Statement): Promise<number> {
  if (transaction.isOpen) return (await transaction.query(sql(), values)).length;
  // One row says that the transaction is open, and the statement's own follow it.
  const own = returnsRows ? 'UNION ALL SELECT 1 FROM written' : '';
  const [, rows] = await Promise.all([
    transaction.query(MARK, []),
    transaction.query(`WITH written AS (${sql(MARKED)}) SELECT 1 WHERE ${MARKED} ${own}`, values),
  ]);
  if (rows.length === 0) throw notInTransaction('This connection has no open transaction');
  return rows.length - 1;
}
