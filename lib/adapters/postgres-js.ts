import { type Adapter, noTransaction, transactionEnded } from './transaction';

interface Sql {
  unsafe(sql: string, values: string[]): PromiseLike<readonly unknown[]>;
  /** Only the pool has it. A reserved connection gives no sign, so the server is asked. */
  reserve?: unknown;
  savepoint?: unknown;
}

const ENDED = ['UNSAFE_TRANSACTION', 'TRANSACTION_ROLLED_BACK'];

export function adaptPostgresJs(handle: Sql): Adapter | undefined {
  if (typeof handle.unsafe !== 'function') return undefined;
  if (handle.reserve && !handle.savepoint) throw noTransaction('the pool of postgres.js');
  return {
    async query(sql, values) {
      try {
        return await handle.unsafe(sql, values);
      } catch (error) {
        throw ENDED.includes(Object(error).code) ? transactionEnded(error) : error;
      }
    },
  };
}
