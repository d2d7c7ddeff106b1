import { type Command, Option } from 'commander';
import { FAILED_STATES, UNDELIVERED_STATES } from '../admin/filters';
import type { RetryOptions } from '../admin/operations';
import { type Change, type ConfirmFlags, carryOut, withConfirmFlags } from './confirm';
import { type Context, onOutbox } from './context';
import { type FilterFlags, filterFrom, withFilterFlags, withInboxFlags } from './filter-flags';
import { duration, misuse, readBytes, readText } from './values';

interface EditFlags {
  payload?: string;
  payloadFile?: string;
  headers?: string;
  destination?: string | false;
}

type Flags = FilterFlags & ConfirmFlags;

export function addActionCommands(program: Command): void {
  const add = (name: string, description: string) => withConfirmFlags(program.command(name).description(description));

  const retry = add('retry', 'try dead or retrying events again now, or correct a dead one')
    .optionsGroup('Corrections, for one dead event and with --yes:')
    .addOption(new Option('--payload <json>', 'a new payload').conflicts('payloadFile'))
    .option('--payload-file <file>', 'a new payload from a file, or - for standard input')
    .option('--headers <json>', 'new headers, in place of all the old')
    .option('--destination <address>', 'a new routing key or topic')
    .option('--no-destination', "use the sink's address");
  onOutbox<Flags & EditFlags>(withInboxFlags(withFilterFlags(retry, FAILED_STATES)), async (context) => {
    const { payload, payloadFile, headers, destination, inbox } = context.flags;
    if ([payload, payloadFile, headers, destination].every((flag) => flag === undefined)) {
      return act(context, 'retry', { verb: ['retry', 'Retried'], isDestructive: false });
    }
    if (inbox) misuse('A stored message cannot be corrected. Mend its handler and retry it.');
    const edit = {
      headers: headers === undefined ? undefined : parseHeaders(headers),
      destination: destination === false ? null : destination,
      ...(await newPayload(context)),
    };
    return act(context, 'retry', { verb: ['overwrite and retry', 'Corrected and retried'], isDestructive: true }, edit);
  });

  const discard = add('discard', 'delete undelivered events, so that their aggregates go on');
  onOutbox<Flags>(withInboxFlags(withFilterFlags(discard, UNDELIVERED_STATES)), (context) =>
    act(context, 'discard', { verb: ['discard', 'Discarded'], isDestructive: true }),
  );

  const replay = add('replay', 'send delivered events again');
  onOutbox<Flags>(withFilterFlags(replay, ['delivered']), ({ outbox, flags, args }) => {
    const filter = filterFrom(flags, args);
    if (Object.keys(filter).length === 0) {
      misuse('Say which events, as with --from 2h or --type. For all of them, give --state delivered.');
    }
    const run: Change['run'] = (options) => outbox.replay({ ...filter, ...options });
    return carryOut({ verb: ['replay', 'Replayed'], noun: 'event', isDestructive: true, run }, flags);
  });

  const prune = add('prune', 'delete delivered events now');
  prune.option('--older-than <duration>', "such as 30d; by default the table's retention", duration);
  onOutbox<ConfirmFlags & { olderThan?: number }>(prune, async ({ outbox, flags }) => {
    if (flags.olderThan === undefined && (await outbox.status()).retentionMs === null) {
      misuse('This table keeps delivered events for ever. Give --older-than, such as 30d.');
    }
    const run: Change['run'] = (options) => outbox.prune({ olderThanMs: flags.olderThan, ...options });
    return carryOut({ verb: ['delete', 'Deleted'], noun: 'delivered event', isDestructive: true, run }, flags);
  });
}

async function act(
  { outbox, flags, args }: Context<Flags>,
  action: 'retry' | 'discard',
  change: Pick<Change, 'verb' | 'isDestructive'>,
  edit?: RetryOptions,
): Promise<void> {
  if (args.length === 0 && !flags.state) misuse('Say which: give ids, or a state such as --state dead.');
  const filter = filterFrom(flags, args);
  const run: Change['run'] = async ({ dryRun, onProgress }) => {
    const count = await (flags.inbox
      ? outbox.inbox[action]({ ...filter, dryRun })
      : outbox[action]({ ...filter, ...edit, dryRun, onProgress }));
    if (count === 0 && args.length > 0) throw new Error(`Nothing with this id is in a state to ${action}. See show.`);
    return count;
  };
  await carryOut({ ...change, noun: flags.inbox ? 'message' : 'event', run }, flags);
}

/** An event of bytes stays one. */
async function newPayload({ outbox, flags, args }: Context<Flags & EditFlags>): Promise<RetryOptions> {
  const { payload, payloadFile } = flags;
  if (payload === undefined && payloadFile === undefined) return {};
  const [entry] = await outbox.list({ ...filterFrom(flags, args), limit: 1 });
  if (entry && entry.payloadJson === undefined) {
    return { payload: payloadFile === undefined ? Buffer.from(payload ?? '') : readBytes(payloadFile) };
  }
  return { payloadJson: payloadFile === undefined ? payload : readText(payloadFile) };
}

function parseHeaders(json: string): RetryOptions['headers'] {
  try {
    return JSON.parse(json);
  } catch {
    return misuse('--headers must be a JSON object, such as {"tenant":"a"}.');
  }
}
