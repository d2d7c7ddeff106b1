import { join } from 'node:path';
import { findServer } from '../support/servers/install.mjs';
import { library } from './libraries.mjs';

/** The machine's Chromium, or the browser that TEST_CHROMIUM names. */
export async function launchBrowser() {
  const { chromium } = await library('playwright-core');
  const args = ['--disable-gpu', '--disable-quic'];
  if (process.env.TEST_CHROMIUM) return chromium.launch({ executablePath: process.env.TEST_CHROMIUM, args });
  const { binDir, env } = await findServer('chromium');
  return chromium.launch({ executablePath: join(binDir, 'chromium'), env: { ...process.env, ...env }, args });
}
