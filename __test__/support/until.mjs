import { setTimeout as sleep } from 'node:timers/promises';

/** Resolves to the condition's first truthy value. The time-out is there to end a failing test, not to time one. */
export async function until(condition, what = String(condition), timeoutMs = 60_000) {
  const deadline = Date.now() + timeoutMs;
  for (let wait = 5; ; wait = Math.min(wait * 2, 100)) {
    const value = await condition();
    if (value) return value;
    if (Date.now() > deadline) throw new Error(`Timed out waiting for: ${what}`);
    await sleep(wait);
  }
}
