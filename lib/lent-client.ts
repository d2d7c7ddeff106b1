// The client that a transaction's work gets. Work can outlive its transaction: when one branch of a Promise.all
// throws, the others go on. On the real client their statements would then commit by themselves, or land in the
// next borrower's transaction.

import type { PoolClient } from 'pg';
import { transactionEnded } from './adapters/transaction';
import { endsTransaction } from './ends-transaction';
import { OutboxError } from './errors';

export function endedByWork(): OutboxError {
  return new OutboxError(
    'TRANSACTION_ABORTED',
    'This transaction is committed or rolled back for you, so do not run COMMIT or ROLLBACK on its client. ' +
      'To roll it back, throw; to undo a part, use a savepoint.',
  );
}

export function lend(client: PoolClient, isOpen: () => boolean): PoolClient {
  const query = (...args: unknown[]) => {
    const [first] = args;
    const text = typeof first === 'string' ? first : String(Object(first).text);
    const refusal = !isOpen() ? transactionEnded() : endsTransaction(text) && endedByWork();
    if (!refusal) return Reflect.apply(client.query, client, args);
    const callback = args.at(-1);
    return typeof callback === 'function' ? process.nextTick(callback, refusal) : Promise.reject(refusal);
  };
  const own: Record<PropertyKey, unknown> = { __proto__: null, query, release: () => {} };
  return new Proxy(client, {
    get: (target, name) => own[name] ?? Reflect.get(target, name),
    // A wrapper that somebody puts around `query` ends with the loan.
    set: (target, name, value) => Reflect.set(name in own ? own : target, name, value),
  });
}
