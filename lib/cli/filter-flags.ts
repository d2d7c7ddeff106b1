import { type Command, Option } from 'commander';
import type { EventFilter } from '../admin/operations';
import { misuse, moment, overlay } from './values';

export interface FilterFlags extends Omit<EventFilter, 'id'> {
  inbox?: boolean;
  queue?: string;
}

export function withInboxFlags(command: Command): Command {
  return command
    .option('--inbox', 'the messages that consumers have stored, in place of events')
    .addOption(new Option('--queue <name>', 'of this queue or Kafka group').implies({ inbox: true }));
}

export function withFilterFlags(command: Command, states: readonly string[]): Command {
  // Otherwise the last would count, and the events of the others would be left without a word.
  for (const flag of ['state', 'type', 'aggregate-type', 'aggregate-id', 'from', 'to', 'queue']) {
    let count = 0;
    command.on(
      `option:${flag}`,
      () => ++count > 1 && misuse(`--${flag} takes one value. Run the command once for each.`),
    );
  }
  return command
    .argument('[ids...]', 'only these')
    .optionsGroup('Filters:')
    .addOption(new Option('--state <state>', 'in this state').choices(states))
    .option('--type <type>', 'of this type')
    .option('--aggregate-type <type>', 'of this kind of aggregate')
    .option('--aggregate-id <id>', 'of this aggregate')
    .option('--from <time>', 'created since: 2030-01-31T09:00:00Z, or 2h for two hours ago', moment)
    .option('--to <time>', 'created before', moment);
}

/** Fit for the outbox and for its inbox, which each check it, and refuse a field that has no value. */
export function filterFrom(flags: FilterFlags, ids: string[]): object {
  const { state, type, aggregateType, aggregateId, from, to, queue } = flags;
  if (flags.inbox && (from || to)) misuse('--from and --to do not apply to --inbox.');
  const id = ids.length > 0 ? ids : undefined;
  return overlay({}, { id, state, type, aggregateType, aggregateId, from, to, queue });
}
