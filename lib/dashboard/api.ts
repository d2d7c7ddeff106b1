// What the page can ask and do. The outbox checks the filters, as it does for any caller.

import type { Overview } from '../admin/diagnosis';
import { indentJson } from '../admin/json-text';
import { type Entry, findBlocker, findEntries, findPage } from '../admin/lookup';
import type { Outbox } from '../outbox';
import { boolean, isRecord, object, optional, parse, text } from '../shape';
import { Refusal } from './http';

const PAGE_SIZE = 25;
/** Types and aggregates have no index, which every writer would pay for, so a search reads this many of each state. */
const SCAN_LIMIT = 20_000;

type Fields = Record<string, string | undefined>;
type Routes<Input> = Map<string, (input: Input) => Promise<object>>;

const target = object({ id: text(65_536), inbox: optional(boolean), queue: optional(text(65_536)) });

/** Without the parsed payload, whose numbers may be rounded. */
const summary = ({ payload, payloadJson, headers, ...rest }: Entry) => rest;

export function reads(outbox: Outbox): Routes<Fields> {
  let running: Promise<Overview> | undefined;

  /** However many pages are open, and however slow the database is, one overview runs at a time. */
  function sharedOverview() {
    running ??= outbox.overview().finally(() => {
      running = undefined;
    });
    return running;
  }

  async function events({ inbox, deep, ...fields }: Fields) {
    const isPartial = !inbox && !deep && Object.keys(fields).some((name) => !['id', 'state', 'after'].includes(name));
    const scanLimit = isPartial ? SCAN_LIMIT : undefined;
    const { entries, next } = await findPage(
      outbox,
      { ...fields, limit: PAGE_SIZE, scanLimit },
      { inbox: Boolean(inbox) },
    );
    return { events: entries.map(summary), next, scanLimit };
  }

  async function event({ inbox, ...fields }: Fields) {
    const [entry] = await findEntries(outbox, parse(target, { ...fields, inbox: Boolean(inbox) }, 'query'));
    if (!entry) throw new Refusal(404, 'Nothing has this id. It may have been discarded, or delivered and pruned.');
    return {
      ...summary(entry),
      headersJson: JSON.stringify(entry.headers, null, 2),
      payloadJson: entry.payloadJson === undefined ? undefined : indentJson(entry.payloadJson),
      payloadBase64: entry.payloadJson === undefined ? entry.payload.toString('base64') : undefined,
      blockedBy: await findBlocker(outbox, entry),
    };
  }

  return new Map(Object.entries({ overview: sharedOverview, events, event }));
}

export function writes(outbox: Outbox): Routes<unknown> {
  const act = (action: 'retry' | 'discard') => async (body: unknown) => {
    if (!isRecord(body)) throw new Refusal(400, 'The body must be an object.');
    const { inbox, ...options } = body;
    return { count: await (inbox ? outbox.inbox : outbox)[action](options) };
  };
  const turn = (action: 'pause' | 'resume') => () => outbox[action]().then(() => ({}));
  return new Map(
    Object.entries({ retry: act('retry'), discard: act('discard'), pause: turn('pause'), resume: turn('resume') }),
  );
}
