import type { Command } from 'commander';
import { onOutbox } from './context';
import { sinkFrom, withSinkFlags } from './sink-flags';
import { oneLine, paint, print, printJson } from './terminal';
import { inCommandTerms } from './wording';

const [LEVEL_WIDTH, CHECK_WIDTH] = [9, 12];

export function addDoctorCommand(program: Command): void {
  const command = program
    .command('doctor')
    .description('check the set-up and the backlog, and say how to mend them')
    .option('--json', 'print JSON');

  onOutbox<{ json?: boolean }>(withSinkFlags(command), async ({ outbox, flags, config }) => {
    const findings = await outbox.doctor({ sink: sinkFrom(command, config) });
    if (findings.some(({ level }) => level === 'failure')) process.exitCode = 1;
    if (flags.json) return printJson(findings);
    for (const { level, check, message, remedy } of findings) {
      print(`${paint(level, level.padEnd(LEVEL_WIDTH))}${check.padEnd(CHECK_WIDTH)}${oneLine(message)}`);
      if (remedy) print(`${' '.repeat(LEVEL_WIDTH + CHECK_WIDTH)}→ ${oneLine(inCommandTerms(remedy))}`);
    }
  });
}
