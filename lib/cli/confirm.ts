import type { Command } from 'commander';
import { withProgress } from './progress';
import { counted, print, printJson } from './terminal';

export interface ConfirmFlags {
  yes?: boolean;
  dryRun?: boolean;
  json?: boolean;
}

export interface Change {
  /** As in "would discard" and "Discarded". */
  verb: [present: string, past: string];
  noun: string;
  isDestructive: boolean;
  run(options: { dryRun?: boolean; onProgress?(count: number): void }): Promise<number>;
}

export function withConfirmFlags(command: Command): Command {
  return command
    .option('-y, --yes', 'do it, even if it cannot be undone')
    .option('--dry-run', 'only count')
    .option('--json', 'print the count as JSON');
}

export function unconfirmed(what: string): never {
  throw new Error(`This would ${what}. Nothing was changed: add --yes to do it.`);
}

/** Counts first, so that the operator sees what is at stake and the progress has a total. */
export async function carryOut({ verb: [present, past], noun, isDestructive, run }: Change, flags: ConfirmFlags) {
  const total = await run({ dryRun: true });
  const plan = `${present} ${counted(total, noun)}`;
  if (flags.dryRun) return flags.json ? printJson({ count: total, dryRun: true }) : print(`This would ${plan}.`);
  if (total > 0 && isDestructive && !flags.yes) unconfirmed(plan);
  const count = total === 0 ? 0 : await withProgress(total, (onProgress) => run({ onProgress }));
  return flags.json ? printJson({ count, dryRun: false }) : print(`${past} ${counted(count, noun)}.`);
}
