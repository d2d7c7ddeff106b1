// Checks for what users pass in. A check returns the value in its clean form, or says what is wrong and where.

import { types } from 'node:util';
import { type ErrorCode, OutboxError } from './errors';

export type Check<T> = (value: unknown, path: string) => T;
type Checked<Fields> = { [Name in keyof Fields]: Fields[Name] extends Check<infer T> ? T : never };

export class Misfit extends Error {}

export function parse<T>(check: Check<T>, value: unknown, path: string, code: ErrorCode = 'INVALID_OPTION'): T {
  try {
    return check(value, path);
  } catch (error) {
    if (!(error instanceof Misfit)) throw error;
    throw new OutboxError(code, error.message, 'cause' in error ? { cause: error.cause } : {});
  }
}

/** Strings are never quoted back: one in the wrong place may be a password or a payload. */
export function expected(what: string, value: unknown, path: string): never {
  if (value === undefined) throw new Misfit(`${path} is missing: give ${what}.`);
  throw new Misfit(`${path} must be ${what}, not ${describe(value)}.`);
}

function describe(value: unknown): string {
  if (value === null || typeof value === 'number' || typeof value === 'boolean') return String(value);
  if (typeof value === 'string') return value === '' ? 'an empty string' : 'this string';
  if (Array.isArray(value)) return 'an array';
  if (types.isPromise(value)) return 'a Promise (is an await missing?)';
  return typeof value === 'object' ? 'an object' : `a ${typeof value}`;
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value) && !types.isPromise(value);
}

/** An object with these fields and no others. `misplaced` says where a name that belongs elsewhere goes. */
export function object<Fields extends Record<string, Check<unknown>>>(
  fields: Fields,
  misplaced: Record<string, string> = {},
): Check<Checked<Fields>> {
  const entries = Object.entries(fields);
  return (value, path) => {
    if (!isRecord(value)) expected('an object', value, path);
    for (const name of Object.keys(value)) {
      if (Object.hasOwn(fields, name) || value[name] === undefined) continue;
      const advice = Object.hasOwn(misplaced, name) ? misplaced[name] : suggest(name, Object.keys(fields));
      throw new Misfit(`${path} has no field ${JSON.stringify(name)}. ${advice}`);
    }
    const result: Record<string, unknown> = {};
    for (const [name, check] of entries) result[name] = check(value[name], `${path}.${name}`);
    return result as Checked<Fields>;
  };
}

/**
 * For the filter of an action. A field that is there without a value is most likely a variable that was never set,
 * and ignoring it would widen the action.
 */
export function narrowing<T>(check: Check<T>, names: string[]): Check<T> {
  return (value, path) => {
    const unset = isRecord(value) && names.find((name) => name in value && (value[name] ?? null) === null);
    if (unset) throw new Misfit(`${path}.${unset} has no value. Give it one, or leave it out to match any.`);
    return check(value, path);
  };
}

function suggest(name: string, known: string[]): string {
  const letters = (word: string) => word.toLowerCase().replace(/[^a-z]/g, '');
  const meant = known.find((field) => [letters(name), `${letters(name)}ms`].includes(letters(field)));
  return meant ? `Did you mean ${meant}?` : `Its fields are: ${known.join(', ')}.`;
}

/** One of several shapes, told apart by their `type`. */
export function tagged<Shapes extends Record<string, Check<unknown>>>(
  shapes: Shapes,
): Check<Checked<Shapes>[keyof Shapes]> {
  const tag = oneOf(...Object.keys(shapes));
  return (value, path) => {
    if (!isRecord(value)) expected('an object', value, path);
    return (shapes[tag(value.type, `${path}.type`)] as Check<never>)(value, path);
  };
}

export function optional<T>(check: Check<T>): Check<T | undefined> {
  return (value, path) => (value === undefined || value === null ? undefined : check(value, path));
}

export function withDefault<T>(check: Check<T>, fallback: unknown): Check<T> {
  return (value, path) => check(value ?? fallback, path);
}

/** A list, where a single value stands for a list of one. */
export function oneOrMany<T>(check: Check<T>): Check<T[]> {
  return (value, path) =>
    Array.isArray(value) ? Array.from(value, (item, i) => check(item, `${path}[${i}]`)) : [check(value, path)];
}

export function oneOf<const T extends string>(...choices: T[]): Check<T> {
  const what = choices.map((choice) => `'${choice}'`).join(' or ');
  return (value, path) => (choices.includes(value as T) ? (value as T) : expected(what, value, path));
}

/** Text that PostgreSQL can store unchanged. */
export function text(maxBytes: number, { allowEmpty = false } = {}): Check<string> {
  return (value, path) => {
    if (typeof value !== 'string' || (value === '' && !allowEmpty)) expected('a string', value, path);
    if (value.includes('\0')) throw new Misfit(`${path} holds a NUL character, which PostgreSQL cannot store.`);
    if (!value.isWellFormed()) throw new Misfit(`${path} holds half of a surrogate pair, which is not valid text.`);
    if (value.length * 3 > maxBytes && Buffer.byteLength(value) > maxBytes) {
      throw new Misfit(`${path} is ${Buffer.byteLength(value)} bytes long; the limit is ${maxBytes}.`);
    }
    return value;
  };
}

/** AMQP's limit for a routing key, an exchange, a type or a header's name. */
export const shortText = text(255);

export function integer(min: number, max = 2 ** 31 - 1): Check<number> {
  return (value, path) =>
    typeof value === 'number' && Number.isInteger(value) && value >= min && value <= max
      ? value
      : expected(`a whole number from ${min} to ${max}`, value, path);
}

export const boolean: Check<boolean> = (value, path) =>
  typeof value === 'boolean' ? value : expected('true or false', value, path);

export const anything: Check<unknown> = (value) => value;

export function callback<F>(): Check<F> {
  return (value, path) => (typeof value === 'function' ? (value as F) : expected('a function', value, path));
}

export const uuid: Check<string> = (value, path) =>
  typeof value === 'string' && /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i.test(value)
    ? value.toLowerCase()
    : expected('a UUID', value, path);

/** `Date` would take 30 February for a day in March. */
const isDay = (text: string) => new Date(text).toJSON()?.startsWith(text);

/** A moment, as ISO 8601 text. Text without an offset is refused, since its time zone would be a guess. */
export const instant: Check<string> = (value, path) => {
  const hasOffset = typeof value === 'string' && /^\d{4}-\d\d-\d\d[T ]\d\d:.+(Z|[+-]\d\d(:?\d\d)?)$/i.test(value);
  // psql prints an offset without its minutes.
  const date = hasOffset && isDay(value.slice(0, 10)) ? new Date(value.replace(/[+-]\d\d$/, '$&:00')) : value;
  if (types.isDate(date) && date.getUTCFullYear() >= 1 && date.getUTCFullYear() <= 9999) return date.toISOString();
  return expected("a valid Date, or text with a time zone such as '2030-01-31T09:00:00Z'", value, path);
};
