import { isRecord } from '../shape';
import { adaptPg, type PgClient } from './pg';
import { notInTransaction, type TransactionAdapter } from './transaction';

export function adapt(handle: unknown): TransactionAdapter {
  if (!isRecord(handle) || typeof handle.query !== 'function') {
    throw notInTransaction('The first argument is not a database client');
  }
  if ('totalCount' in handle) throw notInTransaction('A pool runs each statement in a transaction of its own');
  return adaptPg(handle as PgClient);
}
