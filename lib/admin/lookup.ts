// Events and stored messages as the command and the dashboard find them.

import type { Outbox } from '../outbox';
import { FAILED_STATES, type Page } from './filters';
import type { Letter } from './letters';
import type { ListedEvent } from './operations';

export type Entry = ListedEvent | Letter;

/** `next` is the cursor to go on from, unless this is the last page. */
export async function findPage(
  outbox: Outbox,
  filter: object,
  { inbox = false, bodies = false },
): Promise<{ entries: Entry[]; next?: string }> {
  const { entries, more }: Page<Entry> = await (inbox ? outbox.inbox : outbox).page(filter, { bodies });
  return { entries, next: more ? entries.at(-1)?.cursor : undefined };
}

/** A message's id is unique only in its queue, so there may be several. */
export async function findEntries(
  outbox: Outbox,
  { id, inbox, queue }: { id: string; inbox?: boolean; queue?: string },
): Promise<Entry[]> {
  return inbox ? outbox.inbox.list({ id, queue }) : outbox.list({ id });
}

/** The id of the dead or retrying one that a waiting one is behind. */
export async function findBlocker(outbox: Outbox, entry: Entry): Promise<string | undefined> {
  const { aggregateType, aggregateId } = entry;
  const queue = 'queue' in entry ? entry.queue : undefined;
  const inbox = queue !== undefined;
  // A message with no aggregate is in no order.
  if (entry.state !== 'waiting' || (inbox && aggregateId === '')) return undefined;
  for (const state of FAILED_STATES) {
    const { entries } = await findPage(outbox, { state, aggregateType, aggregateId, queue, limit: 1 }, { inbox });
    if (entries[0]) return entries[0].id;
  }
  return undefined;
}
