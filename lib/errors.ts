/** What went wrong, in a form that programs can test. The codes are stable; the messages are not. */
export type ErrorCode =
  // The call
  | 'INVALID_OPTION'
  | 'INVALID_EVENT'
  | 'NOT_IN_TRANSACTION'
  | 'TRANSACTION_ABORTED'
  | 'DUPLICATE_ID'
  | 'CLOSED'
  // The database
  | 'SCHEMA_MISSING'
  | 'SCHEMA_OUTDATED'
  | 'SCHEMA_TOO_NEW'
  | 'TABLE_MISMATCH'
  | 'PERMISSION_DENIED'
  | 'DATABASE_REFUSED'
  | 'DATABASE_UNAVAILABLE'
  | 'DATABASE_ERROR'
  // The write-ahead log
  | 'WAL_UNAVAILABLE'
  | 'SLOT_LOST'
  | 'BACKFILL_STARTED'
  | 'ROWS_NOT_SENT'
  // The broker
  | 'BROKER_REFUSED'
  | 'BROKER_UNAVAILABLE'
  | 'BROKER_BLOCKED'
  | 'QUEUE_MISSING'
  // One event
  | 'NACKED'
  | 'UNROUTABLE'
  | 'TOPIC_UNAVAILABLE'
  | 'HANDLER_FAILED'
  | 'PERMANENT_ERROR'
  | 'UNSENDABLE'
  | 'EVENT_DEAD'
  // One received message
  | 'MISSING_ID'
  | 'CRASHED'
  | 'MESSAGE_DEAD'
  // The relay or consumer itself
  | 'SESSIONS_UNSERVED'
  | 'RELAY_EVICTED'
  | 'STOP_TIMEOUT'
  | 'NATIVE_MISSING'
  | 'INTERNAL';

/** Every error that this package throws, and every warning that it reports. */
export class OutboxError extends Error {
  override readonly name: string = 'OutboxError';
  /** What went wrong. */
  readonly code: ErrorCode;
  /** The event that a warning is about, if it is about one. */
  declare readonly eventId?: string;

  constructor(code: ErrorCode, message: string, options: { cause?: unknown; eventId?: string } = {}) {
    super(message, options);
    this.code = code;
    if (options.eventId !== undefined) this.eventId = options.eventId;
  }
}

/** Thrown by your handler to say that trying again cannot help: the event or message becomes dead at once. */
export class PermanentError extends Error {
  override readonly name: string = 'PermanentError';
}

/** Also by name, since a bundler or a test runner can load this package twice. */
export function isPermanent(thrown: unknown): boolean {
  return thrown instanceof PermanentError || Object(thrown).name === 'PermanentError';
}

/** The text of anything that was thrown. */
export function messageOf(thrown: unknown): string {
  if (typeof thrown === 'string') return thrown;
  const { message, code } = Object(thrown) as { message?: unknown; code?: unknown };
  // Node's error for a refused connection to several addresses has a code and no message.
  const text = message || code || (thrown instanceof Error && thrown.constructor.name);
  return typeof text === 'string' ? text : 'a value that is not an Error was thrown';
}

/** The text of what a user's handler threw, with its cause: "fetch failed" says little by itself. */
export function handlerFailure(thrown: unknown): string {
  const [text, { cause }] = [messageOf(thrown), Object(thrown)];
  // Our own errors have said all of their cause that is fit for a log. The rest may quote a payload.
  const addsNews = cause instanceof Error && !(thrown instanceof OutboxError) && !text.includes(messageOf(cause));
  return (addsNews ? `${text}: ${messageOf(cause)}` : text).toWellFormed();
}
