import { OutboxError } from '../errors';
import type { Adapter, TransactionAdapter } from './transaction';

/** A user's own adapter, or a client that answers with `{ rows }` as pg does, such as PGlite's. */
export function adaptCustom(handle: TransactionAdapter): Adapter | undefined {
  if (typeof handle.query !== 'function') return undefined;
  return {
    async query(sql, values) {
      const result = await handle.query(sql, values);
      const rows = Array.isArray(result) ? result : Object(result).rows;
      if (Array.isArray(rows)) return rows;
      throw new OutboxError('INVALID_OPTION', "A transaction adapter's query() must resolve to an array of rows.");
    },
    afterCommit: typeof handle.afterCommit === 'function' ? handle.afterCommit.bind(handle) : undefined,
  };
}
