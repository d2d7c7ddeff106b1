// All output goes through here, since any text from the database may hold a terminal's escape sequences.

import Table from 'cli-table3';
import { indentJson } from '../admin/json-text';

/** Controls, and the marks that break a line or reorder it. */
const UNSAFE = /[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu;
const COLOURS = { ok: 32, warning: 33, failure: 31 };
const BORDERS = ['top', 'bottom'].flatMap((side) => [side, `${side}-mid`, `${side}-left`, `${side}-right`]);
const NO_BORDERS = Object.fromEntries(
  [...BORDERS, 'left', 'left-mid', 'mid', 'mid-mid', 'right', 'right-mid', 'middle'].map((name) => [name, '']),
);

/** The escapes are JSON's, so JSON keeps its value. */
export function safe(text: string): string {
  return text.replace(UNSAFE, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`);
}

export const oneLine = (text: string) => safe(text.trim().replace(/\s*\n\s*/g, ' '));

export function clip(text: string, length: number): string {
  return text.length > length ? `${text.slice(0, length - 1).toWellFormed()}…` : text;
}

export const print = (...lines: string[]) => void process.stdout.write(`${lines.join('\n')}\n`);

/** For what is not the command's result, so that stdout can be piped. */
export const note = (line: string) => void process.stderr.write(`${line}\n`);

export const jsonText = (json: string) => indentJson(json).split('\n').map(safe).join('\n');

export const printJson = (value: unknown) => print(jsonText(JSON.stringify(value)));

export function paint(level: keyof typeof COLOURS, text: string): string {
  return process.stdout.isTTY && process.stdout.hasColors() ? `\x1b[1;${COLOURS[level]}m${text}\x1b[0m` : text;
}

export function table(head: string[], rows: string[][]): string {
  const layout = new Table({
    head,
    chars: NO_BORDERS,
    style: { head: [], border: [], 'padding-left': 0, 'padding-right': 2 },
  });
  layout.push(...rows.map((row) => row.map(safe)));
  return layout.toString().replace(/ +$/gm, '');
}

export const number = (value: number) => Math.round(value).toLocaleString('en-US');

export const counted = (count: number, noun: string) => `${number(count)} ${noun}${count === 1 ? '' : 's'}`;
