import { OutboxError } from '../errors';

/**
 * An open transaction: a `pg` client on which `BEGIN` has run, the transaction of postgres.js, Drizzle, Kysely, Knex,
 * Prisma, TypeORM, Sequelize or MikroORM, or your own {@link TransactionAdapter}.
 */
export type TransactionHandle = object;

/** Implement this to enqueue through any other library. The server is asked whether a transaction is really open. */
export interface TransactionAdapter {
  /** Runs one statement with the parameters `$1`, `$2`, ... and resolves to its rows. Calls must run in their order. */
  query(sql: string, values: string[]): Promise<readonly unknown[]>;
  /** Calls back once the transaction has ended, which wakes this process's relays. Without it, timers do. */
  afterCommit?(callback: () => void): void;
}

/** What the built-in adapters know besides. */
export interface Adapter extends TransactionAdapter {
  /** True if the next statement is certain to run inside the transaction. Otherwise the server is asked. */
  readonly isOpen?: boolean;
  /** What the handles of one transaction, such as those of its savepoints, have in common. */
  readonly identity?: object;
  /** For a library that lets a handle write on after its rollback: makes sure that it cannot. */
  revoke?(): void;
  /** A faster `query` for an INSERT of one row that returns nothing. */
  insert?(sql: string, values: string[]): Promise<void>;
}

/** For an adapter that hands over to the one for the layer below it. */
export type Adapt = (handle: unknown) => Adapter;

/** An INSERT that takes effect only where `condition` holds. */
export interface Statement {
  sql(condition?: string): string;
  values: string[];
  returnsRows?: boolean;
  /** It writes one row and returns nothing. */
  single?: boolean;
}

export function notInTransaction(what: string, cause?: unknown): OutboxError {
  return new OutboxError(
    'NOT_IN_TRANSACTION',
    `${what}, so nothing was written: it must commit together with the data that it is about. ` +
      'Pass a client on which BEGIN has run or the transaction of your ORM, or use outbox.transaction().',
    cause === undefined ? {} : { cause },
  );
}

export const transactionEnded = (cause?: unknown) => notInTransaction('This transaction has already ended', cause);
export const noTransaction = (what: string) => notInTransaction(`This is ${what}, not a transaction`);

// A local setting ends with its transaction, so a later statement sees it only from inside the same one.
const MARK = "SELECT set_config('pg_outbox_relay.in_transaction', 'on', true)";
const MARKED = "current_setting('pg_outbox_relay.in_transaction', true) = 'on'";

/** Runs the statement if, and only if, it is inside a transaction. Resolves to the number of rows that it returned. */
export async function write(transaction: Adapter, { sql, values, returnsRows, single }: Statement): Promise<number> {
  if (transaction.isOpen && transaction.insert && single) return transaction.insert(sql(), values).then(() => 0);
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

/** For a read that only makes sense inside a transaction. */
export async function checkOpen(transaction: Adapter): Promise<void> {
  if (transaction.isOpen) return;
  const [, rows] = await Promise.all([transaction.query(MARK, []), transaction.query(`SELECT 1 WHERE ${MARKED}`, [])]);
  if (rows.length === 0) throw notInTransaction('This connection has no open transaction');
}
