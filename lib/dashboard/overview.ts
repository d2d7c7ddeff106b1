// The first glance, for the page and for `status`, so that both say the same.

import type { DashboardOutbox } from '../../dashboard';
import type { FailureGroup, RelayReport } from '../diagnosis';
import type { Status } from '../operations';

export interface Verdict {
  level: 'ok' | 'warning' | 'failure';
  title: string;
  detail: string;
}

export interface Overview {
  verdict: Verdict;
  status: Status;
  relays: RelayReport[];
  failures: FailureGroup[];
}

const LATE_MS = 60_000;
const EXACT_UP_TO = 250_000;

export async function overview(outbox: DashboardOutbox): Promise<Overview> {
  const [status, relays, failures] = await Promise.all([outbox.status(), outbox.relays(), outbox.failures()]);
  return { verdict: verdict(status, relays, failures), status, relays, failures };
}

function verdict(status: Status, relays: RelayReport[], failures: FailureGroup[]): Verdict {
  const say = (level: Verdict['level'], title: string, detail: string) => ({ level, title, detail });
  const are = (count: number, noun: string) =>
    `${status.estimated && count > EXACT_UP_TO ? 'About ' : ''}${count.toLocaleString('en-US')} ${noun}${count === 1 ? ' is' : 's are'}`;
  const behind = (count: number, isLowerBound = false) =>
    count > 0 ? `, with ${isLowerBound ? 'at least ' : ''}${count.toLocaleString('en-US')} waiting behind.` : '.';
  const behindEvents = (state: FailureGroup['state']) => {
    const groups = failures.filter((group) => group.state === state);
    return behind(
      groups.reduce((sum, group) => sum + group.waitingBehind, 0),
      groups[0]?.estimated,
    );
  };
  const backlog = `${are(status.pending, 'event')} pending.`;
  // A relay whose only work is one failing event reports FAILING, and the event says more than the relay does.
  const down = relays.filter(({ reason }) => reason && !['PAUSED', 'FAILING'].includes(reason.code));
  const trouble = `${down[0]?.host}: ${down[0]?.reason?.message}`;

  if (status.paused) return say('warning', 'Paused', `Nothing is sent until the outbox is resumed. ${backlog}`);
  if (relays.length === 0 && status.pending > 0) return say('failure', 'No relay is running', backlog);
  if (down.length > 0 && down.length === relays.length) return say('failure', 'Not delivering', trouble);
  if (status.dead > 0) {
    return say('failure', 'Events are stuck', `${are(status.dead, 'event')} dead${behindEvents('dead')}`);
  }
  if (status.inbox.dead > 0) {
    const detail = `${are(status.inbox.dead, 'received message')} dead${behind(status.inbox.waiting)}`;
    return say('failure', 'Messages are stuck', detail);
  }
  if (down.length > 0) return say('warning', 'A relay is not delivering', trouble);
  if (status.retrying > 0) {
    return say('warning', 'Events are failing', `${are(status.retrying, 'event')} retrying${behindEvents('retrying')}`);
  }
  if (status.oldestPendingAgeMs > LATE_MS) return say('warning', 'Events are late', backlog);
  if (relays.length === 0) return say('warning', 'No relay is running', 'Nothing is pending.');
  return say('ok', 'Events are flowing', status.pending === 0 ? 'Nothing is pending.' : backlog);
}
