import { type Command, Option } from 'commander';
import { EVENT_STATES } from '../admin/filters';
import { type Entry, findBlocker, findEntries, findPage } from '../admin/lookup';
import { onOutbox } from './context';
import { type FilterFlags, filterFrom, withFilterFlags, withInboxFlags } from './filter-flags';
import { clip, jsonText, note, number, print, safe, table } from './terminal';
import { formatDuration, misuse, wholeNumber } from './values';

interface ListFlags extends FilterFlags {
  limit: number;
  after?: string;
  scanLimit?: number;
  json?: boolean;
}

export function addEventCommands(program: Command): void {
  const list = program
    .command('list')
    .description('find events: the undelivered in order, then the latest delivered')
    .option('--limit <n>', 'how many', wholeNumber, 50)
    .option('--after <cursor>', 'go on from an earlier page')
    .addOption(
      new Option('--scan-limit <n>', 'search only this many of each state').argParser(wholeNumber).conflicts('inbox'),
    )
    .option('--json', 'print JSON');

  onOutbox<ListFlags>(withInboxFlags(withFilterFlags(list, EVENT_STATES)), async ({ outbox, flags, args }) => {
    const { limit, after, scanLimit } = flags;
    const filter = { ...filterFrom(flags, args), limit, after, scanLimit };
    const { entries, next } = await findPage(outbox, filter, { inbox: flags.inbox, bodies: flags.json });
    if (flags.json) print(jsonText(`[${entries.map(toJson).join(',')}]`));
    else if (entries.length === 0) note('Nothing matches.');
    else print(table(['ID', 'STATE', 'TYPE', 'AGGREGATE', 'AGE', 'ERROR'], entries.map(toRow)));
    if (next) note(`For more, add --after ${next}`);
    if (scanLimit) note(`Only ${number(scanLimit)} events of each state were searched.`);
  });

  const show = program
    .command('show')
    .description('show an event, and why it is stuck')
    .argument('<id>')
    .addOption(new Option('--payload', 'print only the payload, for editing').conflicts('json'))
    .option('--json', 'print JSON');

  onOutbox<FilterFlags & { payload?: boolean; json?: boolean }>(
    withInboxFlags(show),
    async ({ outbox, flags, args }) => {
      const [entry, another] = await findEntries(outbox, { ...flags, id: args[0] as string });
      if (!entry) throw new Error('Nothing has this id. It may have been discarded, or delivered and pruned.');
      if (another) misuse('Several stored messages have this id. Choose with --queue, or see all with list --json.');
      if (flags.json) return print(jsonText(toJson(entry)));
      if (!flags.payload) return print(describe(entry, await findBlocker(outbox, entry)));
      if (entry.payloadJson !== undefined) return print(jsonText(entry.payloadJson));
      if (process.stdout.isTTY) misuse('This payload is bytes. Redirect it to a file.');
      process.stdout.write(entry.payload);
    },
  );
}

/** The payload is spliced in as text, so that its numbers keep every digit. */
function toJson({ payload, ...fields }: Entry): string {
  return `${JSON.stringify(fields).slice(0, -1)},"payload":${fields.payloadJson ?? JSON.stringify(payload)}}`;
}

function toRow({ id, state, type, aggregateType, aggregateId, createdAt, error }: Entry): string[] {
  const age = formatDuration(Math.max(0, Date.now() - createdAt.getTime()));
  const why = error && state !== 'delivered' ? clip(`${error.code}: ${error.message}`, 60) : '';
  return [id, state, clip(type, 40), clip(`${aggregateType} ${aggregateId}`, 50), age, why];
}

function describe(entry: Entry, blocker: string | undefined): string {
  const isLetter = 'queue' in entry;
  const fields = {
    id: entry.id,
    state: blocker ? `waiting behind ${blocker}` : entry.state,
    type: entry.type,
    aggregate: `${entry.aggregateType} ${entry.aggregateId}`,
    created: entry.createdAt.toJSON(),
    ...(isLetter ? { queue: entry.queue } : { due: entry.dueAt?.toJSON(), delivered: entry.deliveredAt?.toJSON() }),
    attempts: entry.attempts > 0 && String(entry.attempts),
    error: entry.error && `${entry.error.code}: ${entry.error.message}`,
    destination: entry.destination,
    correlation: entry.correlationId,
    headers: Object.keys(entry.headers).length > 0 && JSON.stringify(entry.headers),
  };
  const lines = Object.entries(fields).flatMap(([name, value]) => (value ? [name.padEnd(13) + safe(value)] : []));
  const { payload, payloadJson } = entry;
  lines.push(
    '',
    payloadJson === undefined
      ? `${payload.length} bytes, in base64: ${payload.toString('base64')}`
      : jsonText(payloadJson),
  );
  // A message's id is a stranger's text, so it is never offered as a command to paste.
  if (isLetter) return lines.join('\n');
  if (blocker) lines.push('', `See what holds it up: pg-outbox-relay show ${blocker}`);
  if (entry.state === 'dead') {
    lines.push(
      '',
      `Try it again:  pg-outbox-relay retry ${entry.id}`,
      `Correct it:    pg-outbox-relay retry ${entry.id} --payload-file <file> --yes`,
      `Give it up:    pg-outbox-relay discard ${entry.id} --yes`,
    );
  }
  return lines.join('\n');
}
