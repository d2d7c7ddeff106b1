import type { EventEmitter } from 'node:events';
import type { ClientBase } from 'pg';
import { transactionAborted } from '../sql-errors';
import { statementsOf } from './pg-statements';
import { type Adapter, notInTransaction } from './transaction';

export type PgClient = Pick<ClientBase, 'query'> & {
  connection: EventEmitter;
  processID?: number;
  readyForQuery?: boolean;
  getTransactionStatus?(): string | null;
};

/** Follows the status that ends each of the server's answers: idle, in a transaction, or in a failed one. */
class Watch {
  status: string | null;
  private callbacks: (() => void)[] = [];

  constructor(client: PgClient) {
    // Before pg 8.21 the status is unknown until the next answer.
    this.status = client.getTransactionStatus?.() ?? null;
    // Ahead of pg's own listener, which runs the caller's callback and so perhaps the next enqueue.
    client.connection.prependListener('readyForQuery', ({ status }: { status: string }) => {
      this.status = status;
      if (status === 'I') for (const callback of this.callbacks.splice(0)) callback();
    });
  }

  onceIdle(callback: () => void): void {
    this.callbacks.push(callback);
  }
}

const watches = new WeakMap<EventEmitter, Watch>();

export function adaptPg(client: PgClient): Adapter {
  const query = async (sql: string, values: string[]) => (await client.query(sql, values)).rows;
  const watch = watches.get(client.connection) ?? new Watch(client);
  watches.set(client.connection, watch);
  // While statements are under way, one of them may be a BEGIN or a COMMIT, and the last status says nothing.
  const status = client.readyForQuery ? watch.status : null;
  if (status === 'I') throw notInTransaction('This client has no open transaction');
  if (status === 'E') throw transactionAborted();
  const insert = (sql: string, values: string[]) => statementsOf(client).insert(client, sql, values);
  return {
    query,
    insert,
    afterCommit: (callback) => watch.onceIdle(callback),
    isOpen: status === 'T',
    identity: client,
  };
}
