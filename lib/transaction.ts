import type { Pool, PoolClient } from 'pg';
import { notInTransaction } from './adapters/transaction';
import { enqueueInto } from './enqueue';
import type { AnyEvents, EventMap, NewEvent } from './event';
import { explainSqlError, transactionAborted } from './sql-errors';
import type { Table } from './table';

/** Writes events in the transaction that it came with. */
export interface Enqueue<Events extends EventMap = AnyEvents> {
  /** Resolves to the event's id. */
  (event: NewEvent<Events>): Promise<string>;
  /** Writes them in one statement, and resolves to their ids in order. */
  (events: readonly NewEvent<Events>[]): Promise<string[]>;
}

/** An open transaction. Neither field may be used after it has ended. */
export interface Transaction<Events extends EventMap = AnyEvents> {
  /** For your own statements. Do not commit, roll back or release it. */
  client: PoolClient;
  enqueue: Enqueue<Events>;
}

export async function runTransaction<T>(pool: Pool, table: Table, work: (tx: Transaction) => T): Promise<Awaited<T>> {
  const explained = (error: unknown) => Promise.reject(explainSqlError(error, table));
  const client = await pool.connect().catch(explained);
  // A pool stops listening to a client that it has lent out, and an unheard 'error' would end the process.
  let broken = false;
  const onError = () => {
    broken = true;
  };
  client.on('error', onError);

  // Once the client is back in the pool it may be in somebody else's transaction.
  let open = true;
  const enqueue = async (input: unknown) => {
    if (!open) throw notInTransaction('This transaction has already ended');
    return enqueueInto(table, client, input);
  };

  try {
    await client.query('BEGIN').catch(explained);
    const result = await work({ client, enqueue: enqueue as Enqueue });
    open = false;
    const { command } = await client.query('COMMIT').catch(explained);
    if (command !== 'COMMIT') throw transactionAborted();
    return result;
  } catch (error) {
    open = false;
    await client.query('ROLLBACK').catch(onError);
    throw error;
  } finally {
    client.off('error', onError);
    client.release(broken);
  }
}
