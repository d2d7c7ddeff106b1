// For a library that does not say when it commits. Most transactions end just after their enqueue, so the relays are
// woken a few times at growing distances, and a later commit is left to their poll.

import { announceCommit } from '../commits';
import type { Table } from '../table';

const GAPS_MS = [3, 10, 40, 200, 1000, 4000];
const SERIES_MS = GAPS_MS.reduce((sum, gap) => sum + gap);

/** One for each table, however many transactions are open. */
class Series {
  private step = 0;
  private timer: NodeJS.Timeout | undefined;
  private scheduledUntil = 0;

  constructor(private readonly table: Table) {}

  restart(scheduled: boolean): void {
    if (scheduled) this.scheduledUntil = performance.now() + SERIES_MS;
    // Otherwise a stream of enqueues could put the first wake-up off for ever.
    if (this.timer && this.step === 0) return;
    clearTimeout(this.timer);
    this.wait(0);
  }

  private wait(step: number): void {
    this.step = step;
    this.timer = step < GAPS_MS.length ? setTimeout(this.wake, GAPS_MS[step]).unref() : undefined;
  }

  private readonly wake = () => {
    announceCommit(this.table, performance.now() < this.scheduledUntil);
    this.wait(this.step + 1);
  };
}

const all = new WeakMap<Table, Series>();

export function wakeSoon(table: Table, scheduled: boolean): void {
  const series = all.get(table) ?? new Series(table);
  all.set(table, series);
  series.restart(scheduled);
}
