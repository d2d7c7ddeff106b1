// Reading and writing the values of flags.

import { readFileSync } from 'node:fs';
import { InvalidArgumentError } from 'commander';
import { messageOf, OutboxError } from '../errors';
import { instant } from '../shape';

const UNITS = { d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000, ms: 1 };
const DURATION = /^(\d+(?:\.\d+)?) ?(ms|s|m|h|d)$/;

export function misuse(message: string): never {
  throw new OutboxError('INVALID_OPTION', message);
}

export function wholeNumber(text: string): number {
  if (!/^\d+$/.test(text)) throw new InvalidArgumentError('Give a whole number.');
  return Number(text);
}

export function yesOrNo(text: string): boolean {
  if (!/^(true|1|false|0)$/i.test(text)) throw new InvalidArgumentError('Give true or false.');
  return /^(true|1)$/i.test(text);
}

/** A bare number is refused: 7, meant as days and read as milliseconds, would prune a whole history. */
export function duration(text: string): number {
  if (text === '0') return 0;
  const [, amount, unit] = DURATION.exec(text) ?? [];
  if (!unit) throw new InvalidArgumentError('Give a number with a unit, such as 500ms, 30s, 15m, 12h or 7d.');
  return Math.round(Number(amount) * UNITS[unit as keyof typeof UNITS]);
}

export function moment(text: string): string {
  try {
    return instant(DURATION.test(text) ? new Date(Date.now() - duration(text)) : text, '');
  } catch {
    throw new InvalidArgumentError('Give a time ago such as 2h, or one with its zone such as 2030-01-31T09:00:00Z.');
  }
}

export function formatDuration(ms: number): string {
  const [unit, size] = Object.entries(UNITS).find(([, size]) => ms >= size) ?? ['ms', 1];
  return `${Number((ms / size).toFixed(1))}${unit}`;
}

export const formatRetention = (ms: number | null) => (ms === null ? 'for ever' : `for ${formatDuration(ms)}`);

export const commaList = (text: string) => text.split(',').map((item) => item.trim());

/** `-` is standard input. */
export function readBytes(path: string): Buffer {
  try {
    return readFileSync(path === '-' ? 0 : path);
  } catch (error) {
    return misuse(`${path} cannot be read: ${messageOf(error)}.`);
  }
}

export function readText(path: string): string {
  const bytes = readBytes(path);
  try {
    const text = new TextDecoder('utf-8', { fatal: true }).decode(bytes);
    if (text.includes('\0')) throw new Error('it holds NUL characters');
    return text;
  } catch (error) {
    return misuse(`${path} cannot be read as UTF-8 text: ${messageOf(error)}.`);
  }
}

/** The later object's values count, where it has any. */
export function overlay<A extends object, B extends object>(base: A | undefined, over: B): A & B {
  return { ...base, ...Object.fromEntries(Object.entries(over).filter(([, value]) => value !== undefined)) } as A & B;
}
