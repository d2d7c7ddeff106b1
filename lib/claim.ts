// The deduplicator's one statement. Of two transactions that claim one key, the second waits for the first, and
// inserts only if that one rolls back.

import { createHash } from 'node:crypto';
import type { Statement } from './adapters/transaction';
import { type Check, expected } from './shape';
import type { Table } from './table';

/** A message in a queue, as the inbox and the outbox's rows record it. */
export interface InboxKey {
  queue: string;
  messageId: string;
}

/** The queue that a session's events have as their origin. */
export const SESSION = '';

const HASHED = 'sha256:';
/** Both parts have to fit one index entry, of some 2,700 bytes. */
const MAX_CHARS = 400;

/** Any text can be a key. What PostgreSQL could not store or index, or could take for such a hash, is hashed. */
export function keyPart(text: string): string {
  const plain = text.length <= MAX_CHARS && !text.includes('\0') && text.isWellFormed() && !text.startsWith(HASHED);
  return plain ? text : HASHED + createHash('sha256').update(text, 'utf16le').digest('hex');
}

export const keyText: Check<string> = (value, path) => {
  if (typeof value === 'string' && value !== '') return value;
  if (typeof value === 'bigint' || Number.isSafeInteger(value)) return String(value);
  return expected('a string', value, path);
};

/** Claims the queue `$1` and the id `$2`, where `condition` holds. */
export function claimText(table: Table, condition = 'true'): string {
  return `INSERT INTO ${table.companion('_inbox')} (queue, message_id) SELECT $1::text, $2::text WHERE ${condition}
    ON CONFLICT DO NOTHING`;
}

export function claimStatement(table: Table, { queue, messageId }: InboxKey): Statement {
  return {
    sql: (condition) => `${claimText(table, condition)} RETURNING 1`,
    values: [queue, messageId],
    returnsRows: true,
  };
}

export function claimedQuery(table: Table, { queue, messageId }: InboxKey): { text: string; values: string[] } {
  const text = `SELECT 1 FROM ${table.companion('_inbox')} WHERE queue = $1 AND message_id = $2`;
  return { text, values: [queue, messageId] };
}
