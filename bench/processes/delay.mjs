import { startProxy } from '../harness/test-support.mjs';

/**
 * @param {string} url
 * @param {number} delayMs
 */
export async function listen(url, delayMs) {
  return (await startProxy(url, delayMs)).url;
}
