// Errors from statements that ran on the caller's own connection.

import { messageOf, OutboxError } from './errors';

export function transactionAborted(cause?: unknown): OutboxError {
  return new OutboxError(
    'TRANSACTION_ABORTED',
    'An earlier statement in this transaction failed, so PostgreSQL keeps none of it. ' +
      'Let that error through, or roll back to a savepoint before you go on.',
    cause === undefined ? {} : { cause },
  );
}

/** It has no cause: an invalid URL's error carries the URL, password and all. */
export function unreadableSettings(thrown: unknown): OutboxError {
  const advice = 'In a URL, write characters such as # / ? in the password as %23 %2F %3F.';
  return new OutboxError('INVALID_OPTION', `pg cannot read the database settings: ${messageOf(thrown)}. ${advice}`);
}

/** A pooler's refusals and those of TLS have no state of their own. */
const REFUSAL = /authentication|no such (database|user)|does not support SSL|certificate/i;

/** For a failure to get a connection from the pool. */
export function explainLoginError(cause: unknown): OutboxError {
  if (!REFUSAL.test(messageOf(cause))) return explainSqlError(cause);
  const advice = 'Check the user, password, database name and TLS settings.';
  return new OutboxError('DATABASE_REFUSED', `PostgreSQL: ${messageOf(cause)}. ${advice}`, { cause });
}

/** An ORM wraps the driver's error in one of its own, whose message may quote the parameters, and so a payload. */
function driverError(thrown: unknown): unknown {
  for (let error = thrown, depth = 0; error && depth < 5; depth++) {
    const { severity, cause, driverError, original } = Object(error);
    const inner = driverError ?? original ?? cause;
    if (typeof severity === 'string' && !inner) return error;
    error = inner;
  }
  return thrown;
}

export function explainSqlError(thrown: unknown): OutboxError {
  if (thrown instanceof OutboxError) return thrown;
  const cause = driverError(thrown);
  const state = String(Object(cause).code);
  if (state === '25P02') return transactionAborted(cause);
  // 25006 is a standby after a fail-over, and 25P03 a session that the server has ended.
  const answered = /^(?!08|53|57P|25006|25P03|E)[\dA-Z]{5}$/.test(state);
  const code = /^(28|3D)/.test(state) ? 'DATABASE_REFUSED' : answered ? 'DATABASE_ERROR' : 'DATABASE_UNAVAILABLE';
  return new OutboxError(code, `PostgreSQL: ${messageOf(cause)}`, { cause });
}

/** For an INSERT of our own, into `table`. */
export function explainWriteError(thrown: unknown, table: string): OutboxError {
  if (thrown instanceof OutboxError) return thrown;
  const cause = driverError(thrown);
  const explain = (code: OutboxError['code'], message: string) => new OutboxError(code, message, { cause });
  const { code: state, detail } = Object(cause) as { code?: unknown; detail?: unknown };
  switch (state) {
    case '3F000':
    case '42P01':
      return explain('SCHEMA_MISSING', `${messageOf(cause)}. Run outbox.migrate() first, or check schema and table.`);
    case '42703':
      return explain('SCHEMA_OUTDATED', `${messageOf(cause)}. Run outbox.migrate() to bring ${table} up to date.`);
    case '42501':
      return explain('PERMISSION_DENIED', `${messageOf(cause)}. Run: GRANT INSERT ON ${table} TO <this role>;`);
    case '23505': {
      const id = /^[^(]*\(id\)=\(([\da-f-]{36})\)/.exec(String(detail))?.[1];
      // An adopted table may have unique indexes of its own. A role that may not read the key gets no detail.
      if (detail ? !id : !/_pkey\b/.test(messageOf(cause))) return explainSqlError(cause);
      const taken = `An event with ${id ? `the id ${id}` : 'this id'} is already in ${table}.`;
      return explain('DUPLICATE_ID', `${taken} Roll the transaction back; leave id out to get a new one.`);
    }
    default:
      return explainSqlError(cause);
  }
}
