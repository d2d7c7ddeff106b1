import { type Adapt, type Adapter, transactionEnded } from './transaction';

interface Drizzle {
  session?: { client?: { release?: unknown; end(): Promise<void> } };
  dialect?: unknown;
  /** Only a transaction has it. */
  rollback?: unknown;
}

/** Drizzle does not mark a transaction as ended, and its connection may be in somebody else's by then. */
const ended = new WeakSet<Drizzle>();

export function adaptDrizzle(handle: Drizzle, adapt: Adapt): Adapter | undefined {
  const client = handle.dialect ? handle.session?.client : undefined;
  if (!client) return undefined;
  if (ended.has(handle)) throw transactionEnded();
  const adapter = adapt(client);
  if (handle.rollback && adapter.isOpen) adapter.afterCommit?.(() => ended.add(handle));
  // A pool replaces a client that has been ended. Any other is the app's only one.
  return { ...adapter, revoke: client.release ? () => void client.end() : undefined };
}
