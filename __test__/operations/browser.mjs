import { existsSync, writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { findServer } from '../support/servers/install.mjs';
import { library } from './libraries.mjs';

/** The machine's Chromium, Debian's, or the browser that TEST_CHROMIUM names. */
export async function launchBrowser() {
  const { chromium } = await library('playwright-core');
  const args = ['--disable-gpu', '--disable-quic'];
  if (process.env.TEST_CHROMIUM) return chromium.launch({ executablePath: process.env.TEST_CHROMIUM, args });
  const found = await findServer('chromium');
  const env = { ...process.env, ...found.env, ...(found.env.LD_LIBRARY_PATH && relocated(found)) };
  return chromium.launch({ executablePath: join(found.binDir, 'chromium'), env, args });
}

/** Debian's packages look for PulseAudio's own libraries, and for fonts, only where they would have been installed. */
function relocated({ binDir, env }) {
  const libraries = env.LD_LIBRARY_PATH.split(delimiter).flatMap((dir) => [dir, join(dir, 'pulseaudio')]);
  const fonts = join(binDir, 'fonts.conf');
  const folders = [join(binDir, '../../share/fonts'), '/usr/share/fonts'].map((dir) => `<dir>${dir}</dir>`);
  if (!existsSync(fonts)) writeFileSync(fonts, `<fontconfig>${folders.join('')}</fontconfig>`);
  return { LD_LIBRARY_PATH: libraries.join(delimiter), FONTCONFIG_FILE: fonts };
}
