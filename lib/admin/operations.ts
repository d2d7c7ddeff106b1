// What operators ask and get. The operations themselves run in the addon.

import { storePayload } from '../enqueue/payload';
import { headers } from '../enqueue/row';
import { type AnyEvents, type EventHeaders, type EventMap, fromWire, type OutboxEvent, type WireEvent } from '../event';
import {
  anything,
  type Check,
  callback,
  instant,
  integer,
  Misfit,
  narrowing,
  object,
  oneOf,
  oneOrMany,
  optional,
  shortText,
  uuid,
} from '../shape';
import { dryRun, EVENT_STATES, nameFields, pageFields } from './filters';

/**
 * Where an event stands:
 * - `ready`: due, and next in line or behind others that are;
 * - `retrying`: it failed, and has a time for its next attempt;
 * - `waiting`: behind a retrying or dead event of its aggregate;
 * - `scheduled`: before its `deliverAt`;
 * - `dead`: given up on, until `retry` or `discard`;
 * - `delivered`: confirmed by the broker.
 */
export type EventState = 'ready' | 'retrying' | 'waiting' | 'scheduled' | 'dead' | 'delivered';

/** The table's backlog and settings. */
export interface Status {
  /** Events that are due and not dead: the ready, the retrying and the waiting. */
  pending: number;
  retrying: number;
  waiting: number;
  scheduled: number;
  dead: number;
  /** True if some count is an estimate, as it is above 250,000. */
  estimated: boolean;
  /** How long the oldest pending event has been due; 0 with none. This is the figure to alert on. */
  oldestPendingAgeMs: number;
  paused: boolean;
  /** How long delivered events are kept; `null` is for ever. */
  retentionMs: number | null;
  /** How long a handled message's id is remembered; `null` is for ever. */
  inboxRetentionMs: number | null;
  /** The messages that consumers have stored instead of handling them. */
  inbox: { dead: number; retrying: number; waiting: number };
}

/** Picks the events that match all of its fields. */
export interface EventFilter {
  id?: string | readonly string[];
  /** `'pending'` stands for ready, retrying and waiting. */
  state?: EventState | 'pending';
  type?: string;
  aggregateType?: string;
  aggregateId?: string | number | bigint;
  /** Created at or after this. */
  from?: Date | string;
  /** Created before this. */
  to?: Date | string;
}

/** The options of {@link Outbox.list}. */
export interface ListOptions extends EventFilter {
  /** By default 100, and at most 10,000. */
  limit?: number;
  /** The `cursor` of the last event of the page before. */
  after?: string;
  /** Searches only this many events of each state, the latest if they are delivered, so that it is quick on any table. */
  scanLimit?: number;
}

/** The options of {@link Outbox.discard} and {@link Outbox.replay}. */
export interface ActionOptions extends EventFilter {
  /** Only count the events. */
  dryRun?: boolean;
  /** Called a few times a second with the number of events done so far. */
  onProgress?(count: number): void;
}

/** The options of {@link Outbox.prune}. */
export interface PruneOptions extends Pick<ActionOptions, 'dryRun' | 'onProgress'> {
  /** Deletes the events that were delivered longer ago than this. By default the table's retention. */
  olderThanMs?: number;
}

/** The options of {@link Outbox.retry}. The replacements need the `id` of one dead event. */
export interface RetryOptions extends ActionOptions {
  payload?: unknown;
  payloadJson?: string;
  headers?: Partial<EventHeaders>;
  /** `null` removes it, so that the sink's address applies. */
  destination?: string | null;
}

/** Settings of the table. They are kept in the database, so that all relays follow the same. */
export interface TableSettings {
  /** How long delivered events are kept: 0 deletes each when it is confirmed, and `null` keeps them for ever. */
  retentionMs?: number | null;
  /** How long a handled message's id is remembered. A copy that comes later is handled again. */
  inboxRetentionMs?: number | null;
}

/** What has happened to an event. */
export interface EventProgress {
  state: EventState;
  /** How many times it has failed. */
  attempts: number;
  /** The last failure. */
  error: { code: string; message: string } | undefined;
  /** When it is next due, if it is scheduled or retrying. */
  dueAt: Date | undefined;
  deliveredAt: Date | undefined;
  /** Pass it as `after` to list the events that follow. */
  cursor: string;
}

/** An event as {@link Outbox.list} gives it. */
export type ListedEvent<Events extends EventMap = AnyEvents> = OutboxEvent<Events> & EventProgress;

export interface WireListed extends Pick<EventProgress, 'state' | 'attempts' | 'cursor'> {
  event: WireEvent;
  error: EventProgress['error'] | null;
  dueAt: number | null;
  deliveredAt: number | null;
}

export function listedFromWire({ event, error, dueAt, deliveredAt, ...rest }: WireListed): ListedEvent {
  const date = (ms: number | null) => (ms === null ? undefined : new Date(ms));
  return { ...fromWire(event), ...rest, error: error ?? undefined, dueAt: date(dueAt), deliveredAt: date(deliveredAt) };
}

const filter = {
  id: optional(oneOrMany(uuid)),
  state: optional(oneOf(...EVENT_STATES)),
  ...nameFields,
  from: optional(instant),
  to: optional(instant),
};
const progress = { dryRun, onProgress: optional(callback<(count: number) => void>()) };
const action = { ...filter, ...progress };

export const listOptions = object({ ...filter, ...pageFields, scanLimit: optional(integer(1)) });
export const actionOptions = narrowing(object(action), Object.keys(filter));

const retryFields = object({
  ...action,
  payload: anything,
  payloadJson: anything,
  headers: optional(headers),
  destination: (value, path) => (value === null ? null : optional(shortText)(value, path)),
});

export const retryOptions: Check<Pick<ActionOptions, 'onProgress'>> = (value, path) => {
  const { payload, payloadJson, headers, destination, ...selection } = narrowing(retryFields, Object.keys(filter))(
    value,
    path,
  );
  const body =
    payload === undefined && payloadJson === undefined ? undefined : storePayload(payload, payloadJson, path);
  if (body === undefined && headers === undefined && destination === undefined) return selection;
  if (selection.id?.length !== 1) throw new Misfit(`${path}.id must name the one dead event that is to be changed.`);
  return { ...selection, edit: { body, headers, destination, setDestination: destination !== undefined } };
};

const CENTURY_MS = 100 * 365 * 86_400_000;
const retention: Check<{ ms: number | null } | undefined> = (value, path) => {
  if (value === undefined) return undefined;
  return { ms: value === null || value === Infinity ? null : integer(0, CENTURY_MS)(value, path) };
};

export const pruneOptions = object({ ...progress, olderThanMs: optional(integer(0, CENTURY_MS)) });
export const tableSettings = object({ retentionMs: retention, inboxRetentionMs: retention });
