// The addon, loaded on first need. Values cross as JSON text, and results come back through callbacks.

import type { Login } from './connection/postgres';
import { type ErrorCode, messageOf, OutboxError } from './errors';
import { lazy } from './lazy';

type Done = (reply: string) => void;

export interface NativeDatabase {
  call(request: string, done: Done): void;
  progress(): number;
  close(): void;
}

export interface NativeRelay {
  start(intervalMs: number, done: Done): void;
  stop(timeoutMs: number, done: Done): void;
  drain(done: Done): void;
  wake(scheduled: boolean, commits: number): void;
  health(): string;
  answer(results: string): void;
}

export interface NativeConsumer {
  start(done: Done): void;
  stop(timeoutMs: number, done: Done): void;
  answer(replies: string): void;
  wake(): void;
  health(): string;
}

export interface NativeSession {
  announce(id: string, done: Done): void;
  close(done: Done): void;
}

interface Addon {
  Database: new (config: string, login?: () => Promise<string>) => NativeDatabase;
  Relay: new (database: NativeDatabase, config: string, notify: (message: string) => void) => NativeRelay;
  Consumer: new (
    database: NativeDatabase,
    relay: NativeRelay,
    config: string,
    notify: (message: string) => void,
  ) => NativeConsumer;
  Session: new (config: string) => NativeSession;
  migrationSql(request: string): string;
}

export interface WireError {
  code: ErrorCode;
  message: string;
  cause?: string;
  eventId?: string;
}

let loaded: Addon | undefined;

export function addon(): Addon {
  loaded ??= lazy.loadBinary() as Addon;
  return loaded;
}

export function errorFromWire({ code, message, cause, eventId }: WireError): OutboxError {
  return new OutboxError(code, message, { eventId, ...(cause && { cause: new Error(cause) }) });
}

/** Makes a call that answers later. It keeps the process alive until then. */
export async function request<T>(call: (done: Done) => void): Promise<T> {
  const reply: { Ok: T } | { Err: WireError } = JSON.parse(await new Promise(call));
  if ('Err' in reply) throw errorFromWire(reply.Err);
  return reply.Ok;
}

/** Makes a call that answers at once. */
export function immediate<T>(call: () => T): T {
  try {
    return call();
  } catch (cause) {
    if (cause instanceof OutboxError) throw cause;
    const message = messageOf(cause);
    throw message.startsWith('{')
      ? errorFromWire(JSON.parse(message))
      : new OutboxError('INTERNAL', message, { cause });
  }
}

/** A rejection cannot cross to another thread, so a failure is an answer like any other. */
export function loginCallback(login: () => Promise<Login>): () => Promise<string> {
  return () =>
    login().then(
      (Ok) => JSON.stringify({ Ok }),
      (error) => JSON.stringify({ Err: { sqlState: String(Object(error).code), message: messageOf(error) } }),
    );
}
