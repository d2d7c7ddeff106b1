import { setTimeout as sleep } from 'node:timers/promises';
import type { Command } from 'commander';
import type { Overview } from '../admin/diagnosis';
import { messageOf } from '../errors';
import { inViewOf, onOutbox, stopSignal } from './context';
import { clip, number, oneLine, paint, print, printJson, safe, table } from './terminal';
import { duration, formatDuration, formatRetention } from './values';

const CLEAR_SCREEN = '\x1b[H\x1b[2J';
const SHOWN_GROUPS = 10;

export function addStatusCommand(program: Command): void {
  const command = program
    .command('status')
    .description('say whether events are flowing, and what is stuck')
    .option('-w, --watch', 'keep it up to date')
    .option('--interval <duration>', 'between updates; by default 2s', duration)
    .option('--json', 'print JSON; with --watch, a line for each update');

  onOutbox<{ watch?: boolean; interval?: number; json?: boolean }>(command, async ({ outbox, flags, config }) => {
    if (!flags.watch) {
      const found = await outbox.overview();
      return flags.json ? printJson(flatten(found)) : print(render(found));
    }
    const stop = new AbortController();
    void stopSignal().then(() => stop.abort());
    while (!stop.signal.aborted) {
      // An outage is what someone who watches is waiting to see the end of.
      const found = await outbox.overview().catch((error) => ({
        error: { code: error.code, message: messageOf(inViewOf(config, error)) },
      }));
      if (flags.json) print(safe(JSON.stringify('error' in found ? found : flatten(found))));
      else {
        const heading = `${process.stdout.isTTY ? CLEAR_SCREEN : ''}${new Date().toISOString()}`;
        print(heading, 'error' in found ? paint('failure', oneLine(found.error.message)) : render(found), '');
      }
      await sleep(Math.max(flags.interval ?? 2000, 100), undefined, stop).catch(() => {});
    }
  });
}

const flatten = ({ status, ...rest }: Overview) => ({ ...status, ...rest });

function render({ verdict, status, relays, failures, exactUpTo }: Overview): string {
  const { pending, retrying, waiting, dead, scheduled, inbox } = status;
  const counts = [pending, retrying, waiting, dead, scheduled].map(number);
  const age = pending > 0 ? formatDuration(status.oldestPendingAgeMs) : '-';
  const parts = [
    `${paint(verdict.level, `${verdict.title}.`)} ${oneLine(verdict.detail)}`,
    table(['PENDING', 'RETRYING', 'WAITING', 'DEAD', 'SCHEDULED', 'OLDEST PENDING'], [[...counts, age]]) +
      (status.estimated ? `\nCounts above ${number(exactUpTo)} are estimates.` : ''),
  ];
  if (relays.length > 0) {
    const rows = relays.map(({ host, pid, sink, deliveredPerSecond, latencyMs, reason }) => [
      `${host} (pid ${pid})`,
      sink,
      number(deliveredPerSecond),
      latencyMs === null ? '-' : formatDuration(latencyMs),
      reason ? clip(`${reason.code}: ${reason.message}`, 100) : 'delivering',
    ]);
    parts.push(table(['RELAY', 'SINK', 'EVENTS/S', 'LATENCY', 'STATE'], rows));
  }
  for (const { state, code, type, events, waitingBehind, estimated, message, firstId } of failures.slice(
    0,
    SHOWN_GROUPS,
  )) {
    const count = (value: number) => `${estimated ? 'at least ' : ''}${number(value)}`;
    const title = paint(state === 'dead' ? 'failure' : 'warning', `${count(events)} ${state}`);
    parts.push(
      [
        `${title} of type ${safe(clip(type, 80))}, with ${count(waitingBehind)} waiting behind`,
        `  ${oneLine(clip(`${code}: ${message}`, 300))}`,
        `  pg-outbox-relay show ${firstId}`,
      ].join('\n'),
    );
  }
  if (failures.length > SHOWN_GROUPS) parts.push(`${failures.length - SHOWN_GROUPS} more groups are in --json.`);
  if (inbox.dead + inbox.retrying + inbox.waiting > 0) {
    const stored = Object.entries(inbox).map(([state, count]) => `${number(count)} ${state}`);
    parts.push(`Received messages: ${stored.join(', ')}\n  pg-outbox-relay list --inbox`);
  }
  return [...parts, `Delivered events are kept ${formatRetention(status.retentionMs)}.`].join('\n\n');
}
