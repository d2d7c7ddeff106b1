import { messageOf } from '../errors';
import { transactionAborted } from '../sql-errors';
import { type Adapter, noTransaction, transactionEnded } from './transaction';

interface Kysely {
  isTransaction?: boolean;
  executeQuery(query: object): Promise<{ rows: unknown[] }>;
}

export function adaptKysely(handle: Kysely): Adapter | undefined {
  if (typeof handle.executeQuery !== 'function' || handle.isTransaction === undefined) return undefined;
  if (!handle.isTransaction) throw noTransaction('a Kysely instance');
  return {
    async query(sql, parameters) {
      // What CompiledQuery.raw() makes.
      const query = { kind: 'RawNode', sqlFragments: [sql], parameters: [] };
      try {
        return (await handle.executeQuery({ sql, parameters, query, queryId: { queryId: 'pg-outbox-relay' } })).rows;
      } catch (error) {
        if (Object(error).name === 'AbortedTransactionError') throw transactionAborted(error);
        throw /^Transaction is (already|in an unknown state)/.test(messageOf(error)) ? transactionEnded(error) : error;
      }
    },
  };
}
