// Turns a user's event into the values of its row. Everything that PostgreSQL or a broker would refuse is refused
// here, before any SQL runs, so that the caller's transaction stays usable.

import { randomUUID } from 'node:crypto';
import { types } from 'node:util';
import type { EventHeaders } from '../event';
import {
  anything,
  type Check,
  expected,
  instant,
  isRecord,
  Misfit,
  object,
  optional,
  shortText,
  text,
  uuid,
} from '../shape';
import { type StoredPayload, storePayload } from './payload';

const MAX_HEADER_BYTES = 64 * 1024;
const RESERVED_HEADERS = new Map([
  ['CC', 'RabbitMQ reads it as more routing keys'],
  ['BCC', 'RabbitMQ reads it as more routing keys'],
  ['aggregate_type', 'the relay sets it'],
  ['aggregate_id', 'the relay sets it'],
]);

export interface Row extends StoredPayload {
  id: string;
  aggregateType: string;
  aggregateId: string;
  type: string;
  /** JSON text. */
  headers: string | undefined;
  correlationId: string | undefined;
  destination: string | undefined;
  deliverAt: string | undefined;
  inboxQueue?: string;
  inboxMessageId?: string;
}

const idText = text(4096);
export const aggregateId: Check<string> = (value, path) => {
  if (typeof value === 'string') return idText(value, path);
  // Beyond 2^53 a number has already lost digits, and two aggregates could be taken for one.
  const exact = typeof value === 'number' && Math.abs(value) <= Number.MAX_SAFE_INTEGER;
  if (exact || typeof value === 'bigint') return idText(String(value), path);
  return expected('a string, a bigint or a number up to 2^53', value, path);
};

const headerText = text(MAX_HEADER_BYTES, { allowEmpty: true });
export const headers: Check<string> = (value, path) => {
  if (!isRecord(value) || types.isMap(value) || Symbol.iterator in value) expected('a plain object', value, path);
  const clean: EventHeaders = Object.create(null);
  for (const [name, entry] of Object.entries(value)) {
    if (entry === undefined) continue;
    const at = `${path}[${JSON.stringify(shortText(name, `A name in ${path}`))}]`;
    if (RESERVED_HEADERS.has(name)) throw new Misfit(`${at} needs another name: ${RESERVED_HEADERS.get(name)}.`);
    if (typeof entry === 'string') clean[name] = headerText(entry, at);
    else if (typeof entry === 'boolean' || (typeof entry === 'number' && Number.isFinite(entry))) clean[name] = entry;
    else expected('a string, a number or a boolean', entry, at);
  }
  const json = JSON.stringify(clean);
  const bytes = Buffer.byteLength(json);
  if (bytes > MAX_HEADER_BYTES) throw new Misfit(`${path} take ${bytes} bytes; the limit is 64 KiB.`);
  return json;
};

const fields = object({
  aggregateType: shortText,
  aggregateId,
  type: shortText,
  payload: anything,
  payloadJson: anything,
  id: optional(uuid),
  headers: optional(headers),
  correlationId: optional(shortText),
  destination: optional(shortText),
  deliverAt: optional(instant),
});

export const row: Check<Row> = (value, path) => {
  const event = fields(value, path);
  const { json, body, contentType } = storePayload(event.payload, event.payloadJson, path);
  return {
    id: event.id ?? uuidV7(),
    aggregateType: event.aggregateType,
    aggregateId: event.aggregateId,
    type: event.type,
    json,
    body,
    contentType,
    headers: event.headers,
    correlationId: event.correlationId,
    destination: event.destination,
    // An event that is due already takes its place in the order now.
    deliverAt: event.deliverAt && Date.parse(event.deliverAt) > Date.now() ? event.deliverAt : undefined,
  };
};

/** Adds all of them or none: they belong together, and must neither replace the user's own nor fail the enqueue. */
export function addHeaders(row: Row, added: EventHeaders): void {
  const own: EventHeaders = JSON.parse(row.headers ?? '{}');
  if (Object.keys(added).some((name) => Object.hasOwn(own, name))) return;
  try {
    row.headers = headers({ ...own, ...added }, 'headers');
  } catch (error) {
    if (!(error instanceof Misfit)) throw error;
  }
}

/** A version 4 UUID has the variant and the random bits of version 7; the time and version replace its head. */
function uuidV7(): string {
  const time = Date.now().toString(16).padStart(12, '0');
  return `${time.slice(0, 8)}-${time.slice(8)}-7${randomUUID().slice(15)}`;
}
