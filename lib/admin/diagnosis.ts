// What the outbox says of its own condition.

import type { Health } from '../relay';
import type { Status } from './operations';

/** Dead or retrying events of one type that failed for one kind of reason. */
export interface FailureGroup {
  state: 'dead' | 'retrying';
  /** The code of the failure. */
  code: string;
  type: string;
  /** The earliest of them. */
  firstId: string;
  /** Why that one failed. */
  message: string;
  events: number;
  /** How many later events of their aggregates wait for them. */
  waitingBehind: number;
  /** True if there were over 50,000 failed or waiting events, so that the counts are lower bounds. */
  estimated: boolean;
}

/** A running relay, in any process, as it last reported: every 2 seconds while it is busy, and else every 10. */
export interface RelayReport {
  id: string;
  host: string;
  pid: number;
  /** The type of its sink. */
  sink: string;
  startedAt: Date;
  seenAt: Date;
  /** Why it is not delivering, if it is not. */
  reason: Health['reason'] | null;
  deliveredPerSecond: number;
  failedPerSecond: number;
  /** The mean time from an event's transaction to its confirm; `null` if it delivered none lately. */
  latencyMs: number | null;
}

/** One result of {@link Outbox.doctor}. */
export interface Finding {
  /** What was checked, such as `schema`, `broker` or `slots`. */
  check: string;
  level: 'ok' | 'warning' | 'failure';
  message: string;
  /** What to do, unless all is well. */
  remedy?: string;
  /** The replication slot that it is about, if it is about one. */
  slot?: string;
}

/** The first glance, for the dashboard and for the `status` command. */
export interface Overview {
  verdict: { level: Finding['level']; title: string; detail: string };
  status: Status;
  relays: RelayReport[];
  failures: FailureGroup[];
  /** While `status.estimated` is true, a count above this is an estimate. */
  exactUpTo: number;
}

export function reportFromWire(report: RelayReport): RelayReport {
  return { ...report, startedAt: new Date(report.startedAt), seenAt: new Date(report.seenAt) };
}
