// Handles are told apart by their shape, so that no library has to be installed, let alone loaded.

import { adaptPg, type PgClient } from './pg';
import { type Adapter, notInTransaction } from './transaction';

let libraries: typeof import('./libraries') | undefined;

export function adapt(handle: unknown): Adapter {
  const { query, connection } = Object(handle);
  if (typeof query === 'function') {
    if ('totalCount' in Object(handle))
      throw notInTransaction('A pool runs each statement in a transaction of its own');
    if (typeof connection?.prependListener === 'function') return adaptPg(handle as PgClient);
  }
  // On first need, so that users of pg do not pay for them at start-up.
  libraries ??= require('./libraries') as typeof import('./libraries');
  return libraries.adaptLibrary(Object(handle), adapt);
}
