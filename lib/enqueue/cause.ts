import type { InboxKey } from '../claim';
import type { Table } from '../table';

/** The message, or the session, in whose transaction events are being enqueued. */
export interface Cause {
  table: Table;
  key: InboxKey;
  correlationId?: string;
  /** Set by `enqueue`. */
  enqueued?: boolean;
}

/** By the transaction's client, so that it applies however `enqueue` is reached. */
export const causes = new WeakMap<object, Cause>();
