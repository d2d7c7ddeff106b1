#!/usr/bin/env node

import { Command, CommanderError } from 'commander';
import { messageOf, OutboxError } from '../errors';
import { addActionCommands } from './actions';
import { addDashboardCommand } from './dashboard';
import { addDoctorCommand } from './doctor';
import { addEventCommands } from './events';
import { addRelayCommand } from './relay';
import { addStatusCommand } from './status';
import { addTableCommands } from './table';
import { note, oneLine } from './terminal';
import { inCommandTerms } from './wording';

const [FAILED, MISUSED] = [1, 2];

const program = new Command('pg-outbox-relay')
  .description('Runs and looks after a transactional outbox in PostgreSQL.')
  .version(require('../../package.json').version)
  .addHelpText('after', '\nThe database is at DATABASE_URL. If something is wrong, begin with status, and then doctor.')
  .configureOutput({ outputError: (text) => note(oneLine(withoutSecrets(text))) })
  .exitOverride();

addStatusCommand(program);
addDoctorCommand(program);
addEventCommands(program);
addActionCommands(program);
addTableCommands(program);
addRelayCommand(program);
addDashboardCommand(program);

/** Commander quotes the argument that it does not understand, which may hold a password. */
function withoutSecrets(text: string): string {
  return text.replace(/(unknown option '[^=']+)=.*'/s, "$1'").replace(/:\/\/.*@/s, '://…@');
}

function fail(error: unknown): void {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 ? 0 : MISUSED;
    return;
  }
  const code = error instanceof OutboxError ? error.code : undefined;
  note(`error: ${oneLine(inCommandTerms(messageOf(error)))}${code ? ` (${code})` : ''}`);
  process.exitCode = code?.startsWith('INVALID_') ? MISUSED : FAILED;
}

// A reader such as `head` may leave early.
process.stdout.on('error', (error: NodeJS.ErrnoException) => {
  if (error.code !== 'EPIPE') fail(error);
  process.exit();
});
process.on('uncaughtException', (error) => {
  fail(error);
  process.exit();
});

program.parseAsync().catch(fail);
