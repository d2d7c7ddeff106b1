import { types } from 'node:util';
import { messageOf } from '../errors';
import { expected, Misfit } from '../shape';

const MAX_BYTES = 16 * 1024 * 1024;
/** PostgreSQL parses JSON by recursion, and running out of stack would abort the caller's transaction. */
const MAX_DEPTH = 1000;

/** jsonb refuses the escapes for NUL and for half a surrogate pair. A false match is merely stored as bytes. */
const UNSTORABLE_ESCAPE = /\\u(?:0000|d[89a-f])/i;
/** jsonb writes exponents out in full, and overflows on very long numbers. */
const UNSTORABLE_NUMBER = /(?:^|[\s:,[])-?\d+(?:\.\d+)?e[+-]?\d{3}|(?<!\d)\d{16000}/i;

/** A payload as the table holds it: in the jsonb column, or as exact bytes where jsonb cannot keep it. */
export interface StoredPayload {
  json: string;
  /** Base64. */
  body?: string;
  contentType?: string;
}

export function storePayload(payload: unknown, payloadJson: unknown, path: string): StoredPayload {
  if (payloadJson !== undefined) {
    if (payload !== undefined) throw new Misfit(`${path} has both payload and payloadJson: give one of them.`);
    const json = checkJson(payloadJson, `${path}.payloadJson`);
    return storeJson(json, UNSTORABLE_NUMBER.test(json), `${path}.payloadJson`);
  }
  if (types.isUint8Array(payload)) {
    checkSize(payload.byteLength, `${path}.payload`);
    return storeBytes(payload, 'application/octet-stream');
  }
  return storeJson(stringify(payload, `${path}.payload`), false, `${path}.payload`);
}

function storeJson(json: string, asBytes: boolean, path: string): StoredPayload {
  if (json.length * 3 > MAX_BYTES) checkSize(Buffer.byteLength(json), path);
  if (json.length > 2 * MAX_DEPTH && nestsTooDeep(json)) {
    throw new Misfit(`${path} is nested more than ${MAX_DEPTH} levels deep, which is the limit.`);
  }
  return asBytes || UNSTORABLE_ESCAPE.test(json) ? storeBytes(Buffer.from(json), 'application/json') : { json };
}

function storeBytes({ buffer, byteOffset, byteLength }: Uint8Array, contentType: string): StoredPayload {
  return { json: 'null', body: Buffer.from(buffer, byteOffset, byteLength).toString('base64'), contentType };
}

function stringify(payload: unknown, path: string): string {
  if (typeof payload === 'string' && /^\s*[[{]/.test(payload) && isJson(payload)) {
    throw new Misfit(`${path} is a string that already holds JSON. Pass the value itself, or the text as payloadJson.`);
  }
  if (types.isPromise(payload)) expected('a value', payload, path);
  if (types.isMap(payload) || types.isSet(payload) || types.isAnyArrayBuffer(payload)) {
    throw new Misfit(`${path} would be written as {}. Convert it to an object, an array or a Buffer first.`);
  }
  let json: string | undefined;
  try {
    json = JSON.stringify(payload);
  } catch (cause) {
    const reason = cause instanceof RangeError ? 'it is too large or nested too deep' : messageOf(cause).split('\n')[0];
    throw new Misfit(`${path} cannot be written as JSON: ${reason}.`, { cause });
  }
  return json ?? expected('a value that JSON can hold (null for none), or a Buffer', payload, path);
}

function checkJson(value: unknown, path: string): string {
  // The parser's own message is left out, because it quotes the text.
  if (typeof value !== 'string' || !isJson(value)) expected('valid JSON text', value, path);
  return value.replace(/\p{Surrogate}/gu, (half) => `\\u${half.charCodeAt(0).toString(16)}`);
}

function isJson(text: string): boolean {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

function checkSize(bytes: number, path: string): void {
  if (bytes <= MAX_BYTES) return;
  throw new Misfit(`${path} is ${bytes} bytes; the limit is 16 MiB. Store the data elsewhere and send a reference.`);
}

function nestsTooDeep(json: string): boolean {
  let depth = 0;
  for (let at = 0; at < json.length; at++) {
    const char = json[at];
    if (char === '"') at = endOfString(json, at);
    else if (char === ']' || char === '}') depth--;
    else if ((char === '[' || char === '{') && ++depth > MAX_DEPTH) return true;
  }
  return false;
}

function endOfString(json: string, start: number): number {
  for (let quote = json.indexOf('"', start + 1); ; quote = json.indexOf('"', quote + 1)) {
    let slashes = 0;
    while (json[quote - slashes - 1] === '\\') slashes++;
    if (slashes % 2 === 0) return quote;
  }
}
