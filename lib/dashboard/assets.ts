import { readdirSync, readFileSync } from 'node:fs';
import { extname, join } from 'node:path';
import type { Answer } from './http';

const PAGE_DIR = join(__dirname, '../../lib/dashboard/page');
const TYPES: Record<string, string> = {
  '.html': 'text/html; charset=utf-8',
  '.css': 'text/css; charset=utf-8',
  '.mjs': 'text/javascript; charset=utf-8',
  '.svg': 'image/svg+xml',
};

/** Read once, by name, so that no part of a request ever reaches the file system. */
export function loadAssets(): Map<string, Answer> {
  const assets = new Map<string, Answer>();
  for (const name of readdirSync(PAGE_DIR)) {
    const type = TYPES[extname(name)];
    if (type) assets.set(name, { headers: { 'content-type': type }, body: readFileSync(join(PAGE_DIR, name)) });
  }
  return assets;
}
