// The checks that the outbox's and the inbox's operations share.

import { aggregateId } from '../enqueue/row';
import { boolean, integer, optional, shortText, text, withDefault } from '../shape';

export const FAILED_STATES = ['dead', 'retrying'] as const;
export const UNDELIVERED_STATES = ['pending', 'ready', 'waiting', 'scheduled', ...FAILED_STATES] as const;
export const EVENT_STATES = [...UNDELIVERED_STATES, 'delivered'] as const;

/** Plain SQL and other producers write names that `enqueue` would refuse, and a filter has to find those too. */
export const storedText = optional(text(2 ** 20, { allowEmpty: true }));

export const nameFields = {
  type: storedText,
  aggregateType: storedText,
  aggregateId: optional((value, path) => (typeof value === 'string' ? storedText : aggregateId)(value, path)),
};

export const pageFields = { limit: withDefault(integer(1, 10_000), 100), after: optional(shortText) };

export const dryRun = withDefault(boolean, false);

export interface Page<Entry> {
  entries: Entry[];
  /** The page ended at its limit or at its budget of bytes, so more may follow its last cursor. */
  more: boolean;
}
