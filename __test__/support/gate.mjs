import { defer } from './fixture.mjs';

/**
 * A promise, and the function that resolves it. Given a test, it opens at the end of that at the latest: make it after
 * the outbox, so that it lets go before that closes.
 */
export function gate(t) {
  let open;
  const opened = new Promise((resolve) => {
    open = resolve;
  });
  if (t) defer(t, open);
  return { opened, open };
}
