import type { OutboxError } from './errors';
import { type Check, expected } from './shape';

/** `console`, a pino logger, or anything else with such a `warn`. */
export interface Logger {
  warn(message: string): unknown;
}

export const logger: Check<Logger> = (value, path) =>
  typeof (value as Partial<Logger>).warn === 'function'
    ? (value as Logger)
    : expected('an object with a warn method, such as console', value, path);

type Listener = (warning: OutboxError) => unknown;

/** Tells the listeners and the logger, or stderr if there are none. The addon has already limited the rate. */
export function report(warning: OutboxError, listeners: Listener[], log: Logger | undefined): void {
  const line = `pg-outbox-relay: ${warning.code}: ${warning.message}`;
  const outlets = log ? [...listeners, () => log.warn(line)] : listeners;
  if (outlets.length === 0) console.error(line);
  // An outlet that fails must not take the service down, nor swallow the warning.
  for (const outlet of outlets) (async () => outlet(warning))().catch(() => console.error(line));
}
