// For a library that does not say when it commits. Most transactions end just after their enqueue, so the relays are
// woken after the next few things that the event loop hears, of which COMMIT's answer is likely one, and then at
// growing distances. A later commit is left to their poll.

import { announceCommit } from '../commits';
import type { Table } from '../table';

const TURNS = 2;
const GAPS_MS = [3, 10, 40, 200, 1000, 4000];
const SERIES_MS = GAPS_MS.reduce((sum, gap) => sum + gap);

/** One for each table, however many transactions are open. */
class Series {
  private unannounced = 0;
  private turns = 0;
  private step = 0;
  private timer: NodeJS.Timeout | undefined;
  private scheduledUntil = 0;

  constructor(private readonly table: Table) {}

  restart(scheduled: boolean): void {
    this.unannounced += 1;
    if (scheduled) this.scheduledUntil = performance.now() + SERIES_MS;
    // The turn in which the enqueue was answered does not count.
    if (this.turns === 0) setImmediate(this.awaitTurn).unref();
    this.turns = TURNS;
    // Otherwise a stream of enqueues could put the first timer off for ever.
    if (this.timer && this.step === 0) return;
    clearTimeout(this.timer);
    this.wait(0);
  }

  /** An immediate that is not referenced lets the loop sleep, and runs once something else has woken it. */
  private readonly awaitTurn = () => setImmediate(this.onTurn).unref();

  private readonly onTurn = () => {
    this.wake();
    if (--this.turns > 0) this.awaitTurn();
  };

  private wait(step: number): void {
    this.step = step;
    this.timer = step < GAPS_MS.length ? setTimeout(this.onTimer, GAPS_MS[step]).unref() : undefined;
  }

  private readonly onTimer = () => {
    this.wake();
    // For a commit that is slow.
    if (this.turns++ === 0) this.awaitTurn();
    this.wait(this.step + 1);
  };

  private wake(): void {
    announceCommit(this.table, performance.now() < this.scheduledUntil, this.unannounced);
    this.unannounced = 0;
  }
}

const all = new WeakMap<Table, Series>();

export function wakeSoon(table: Table, scheduled: boolean): void {
  const series = all.get(table) ?? new Series(table);
  all.set(table, series);
  series.restart(scheduled);
}
