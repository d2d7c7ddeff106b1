import { type Adapt, type Adapter, noTransaction, transactionEnded } from './transaction';

interface Knex {
  raw?: unknown;
  /** A transaction's client always answers with the transaction's connection. */
  client: { acquireConnection(): Promise<unknown> };
  isTransaction?: boolean;
  isCompleted(): boolean;
  parentTransaction?: Knex;
  executionPromise: Promise<unknown>;
}

export function adaptKnex(handle: Knex, adapt: Adapt): Adapter | undefined {
  if (typeof handle.raw !== 'function' || typeof handle.client?.acquireConnection !== 'function') return undefined;
  if (!handle.isTransaction) throw noTransaction('a Knex instance');
  if (handle.isCompleted()) throw transactionEnded();
  let outermost = handle;
  while (outermost.parentTransaction) outermost = outermost.parentTransaction;
  return {
    async query(sql, values) {
      const connection = await handle.client.acquireConnection();
      // Knex sets this as it sends COMMIT or ROLLBACK, which may have happened during the await.
      if (handle.isCompleted()) throw transactionEnded();
      return adapt(connection).query(sql, values);
    },
    afterCommit: (callback) => void outermost.executionPromise.then(callback, () => {}),
    isOpen: true,
    identity: outermost,
  };
}
