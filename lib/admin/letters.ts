// The messages that a consumer has stored, as an operator picks and sees them.

import { keyText } from '../claim';
import type { AnyEvents, EventMap } from '../event';
import { type Message, messageFromWire, type WireMessage } from '../message';
import { narrowing, object, oneOf, oneOrMany, optional } from '../shape';
import { dryRun, FAILED_STATES, nameFields, pageFields, storedText } from './filters';

/** A message is `dead` when it has been given up on, and `waiting` behind a dead one or for its turn. */
export type LetterState = 'dead' | 'retrying' | 'waiting';

/** Picks the stored messages that match all of its fields. */
export interface LetterFilter {
  /** The message's id. */
  id?: string | readonly string[];
  state?: LetterState;
  /** The queue, or the Kafka group. */
  queue?: string;
  type?: string;
  aggregateType?: string;
  aggregateId?: string | number | bigint;
}

/** A message that a consumer has stored instead of handling it. */
export type Letter<Events extends EventMap = AnyEvents> = Message<Events> & {
  queue: string;
  state: LetterState;
  /** How many times it has failed. */
  attempts: number;
  /** The last failure. */
  error: { code: string; message: string } | undefined;
  storedAt: Date;
  /** Pass it as `after` to list the letters that follow. */
  cursor: string;
};

export type WireLetter = WireMessage &
  Pick<Letter, 'queue' | 'state' | 'attempts' | 'cursor'> & { error: Letter['error'] | null; storedAt: number };

export function letterFromWire({ event, position, error, storedAt, ...rest }: WireLetter): Letter {
  const message = messageFromWire({ event, position }, rest.attempts + 1);
  return { ...message, ...rest, error: error ?? undefined, storedAt: new Date(storedAt) };
}

const filter = {
  id: optional(oneOrMany((value, path) => keyText(value, path).toWellFormed())),
  state: optional(oneOf(...FAILED_STATES, 'waiting')),
  queue: storedText,
  ...nameFields,
};
const misplaced = { messageId: 'It is called id here.' };
export const listOptions = object({ ...filter, ...pageFields }, misplaced);
export const actionOptions = narrowing(object({ ...filter, dryRun }, misplaced), Object.keys(filter));
