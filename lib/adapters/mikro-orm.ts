import { type Adapt, type Adapter, noTransaction } from './transaction';

interface EntityManager {
  /** The transaction of the query builder that MikroORM is built on. */
  getTransactionContext(): unknown;
}

export function adaptMikroOrm(handle: EntityManager, adapt: Adapt): Adapter | undefined {
  if (typeof handle.getTransactionContext !== 'function') return undefined;
  const context = handle.getTransactionContext();
  if (!context) throw noTransaction("MikroORM's EntityManager outside transactional()");
  return adapt(context);
}
