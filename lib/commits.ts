// How `enqueue` wakes the relays of its own process. NOTIFY would do it for all processes, but it makes every
// committing transaction take one cluster-wide lock.

import type { Table } from './table';

/** `scheduled` says that a time was set at which something is due. `commits` is 0 for another guess at the same ones. */
type Listener = (scheduled: boolean, commits: number) => void;

const listeners = new Map<Listener, Table>();

/** Returns the function that ends the subscription. */
export function onCommit(table: Table, listener: Listener): () => void {
  listeners.set(listener, table);
  return () => listeners.delete(listener);
}

export function announceCommit(table: Table, scheduled: boolean, commits = 1): void {
  for (const [listener, watched] of listeners) if (watched.mayBe(table)) listener(scheduled, commits);
}
