// One event or stored message, and what holds it up.

import type { DashboardOutbox } from '../../dashboard';
import type { Letter } from '../inbox';
import type { ListedEvent } from '../operations';

export type Entry = ListedEvent | Letter;

/** A message's id is unique only in its queue, so there may be several. */
export async function findEntries(
  outbox: DashboardOutbox,
  { id, inbox, queue }: { id: string; inbox?: boolean; queue?: string },
): Promise<Entry[]> {
  return inbox ? outbox.inbox.list({ id, ...(queue && { queue }) }) : outbox.list({ id });
}

/** The id of the dead or retrying one that a waiting one is behind. */
export async function findBlocker(outbox: DashboardOutbox, entry: Entry): Promise<string | undefined> {
  if (entry.state !== 'waiting') return undefined;
  const { aggregateType, aggregateId } = entry;
  for (const state of ['dead', 'retrying'] as const) {
    const filter = { state, ...(aggregateType && { aggregateType }), aggregateId, limit: 1 };
    const heads: Entry[] = await ('queue' in entry
      ? outbox.inbox.list({ ...filter, queue: entry.queue })
      : outbox.list(filter));
    if (heads[0]) return heads[0].id;
  }
  return undefined;
}
