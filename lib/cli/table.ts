// The commands that look after the table as a whole.

import { type Command, Option } from 'commander';
import { unconfirmed } from './confirm';
import { onOutbox } from './context';
import { counted, oneLine, print, printJson, safe } from './terminal';
import { duration, formatRetention } from './values';

export function addTableCommands(program: Command): void {
  onOutbox(program.command('pause').description('stop every relay on the table from sending'), async ({ outbox }) => {
    await outbox.pause();
    print('Paused. Events are still written, and wait for: pg-outbox-relay resume');
  });
  onOutbox(program.command('resume').description('undo pause'), async ({ outbox }) => {
    await outbox.resume();
    print('Resumed.');
  });
  addRetention(program);
  addSlot(program);
  addMigrate(program);
}

function addMigrate(program: Command): void {
  const command = program
    .command('migrate')
    .description('create the tables, adopt a classic one or bring them up to date')
    .option('--sql', 'only print the SQL, with no connection')
    .addOption(new Option('--adopt', 'print the SQL for an existing classic table').implies({ sql: true }))
    .addOption(new Option('--check', 'change nothing, and fail unless it is up to date').conflicts(['sql', 'adopt']));

  onOutbox<{ sql?: boolean; adopt?: boolean; check?: boolean }>(command, async ({ outbox, flags }) => {
    if (flags.sql) return print(outbox.migrationSql({ adopt: flags.adopt }).trimEnd());
    await (flags.check ? outbox.verify() : outbox.migrate());
    print('The schema is up to date.');
  });
}

function addRetention(program: Command): void {
  const period = (text: string) => (text === 'forever' ? Infinity : duration(text));
  const command = program
    .command('retention')
    .description('show or set how long history is kept')
    .option('--events <duration>', 'for delivered events: such as 7d, 0 or forever', period)
    .option('--inbox <duration>', 'for the ids of handled messages', period)
    .option('-y, --yes', 'needed to shorten either')
    .option('--json', 'print JSON');

  onOutbox<{ events?: number; inbox?: number; yes?: boolean; json?: boolean }>(command, async ({ outbox, flags }) => {
    const { events = Infinity, inbox = Infinity } = flags;
    const before = await outbox.status();
    if (!flags.yes && events < (before.retentionMs ?? Infinity)) {
      const count = await outbox.prune({ olderThanMs: events, dryRun: true });
      unconfirmed(`have the relays delete ${counted(count, 'delivered event')} now, and others as they age`);
    }
    if (!flags.yes && inbox < (before.inboxRetentionMs ?? Infinity)) {
      unconfirmed('forget handled messages sooner, so that a later copy is handled again');
    }
    const isChange = flags.events !== undefined || flags.inbox !== undefined;
    if (isChange) await outbox.configure({ retentionMs: flags.events, inboxRetentionMs: flags.inbox });
    const { retentionMs, inboxRetentionMs } = isChange ? await outbox.status() : before;
    if (flags.json) return printJson({ retentionMs, inboxRetentionMs });
    print(
      `Delivered events are kept ${formatRetention(retentionMs)}.`,
      `The ids of handled messages are kept ${formatRetention(inboxRetentionMs)}.`,
    );
  });
}

function addSlot(program: Command): void {
  const command = program
    .command('slot')
    .description('look after replication slots')
    .command('drop')
    .description('drop an abandoned slot, and give up what it had not sent')
    .argument('<name>')
    .option('-y, --yes', 'do it');

  onOutbox<{ yes?: boolean }>(command, async ({ outbox, flags, args: [name = ''] }) => {
    if (!flags.yes) {
      const finding = (await outbox.slots()).find(({ slot }) => slot === name);
      if (finding) print(`${oneLine(finding.message)}.`);
      unconfirmed(`drop the slot ${name}, and give up what it has not sent`);
    }
    if (!(await outbox.dropSlot(name))) throw new Error(`This database has no slot ${name}.`);
    print(`Dropped the slot ${safe(name)}.`);
  });
}
