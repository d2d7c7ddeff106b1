import { extname } from 'node:path';
import type { Answer } from './http';

const TYPES: Record<string, string> = {
  '.html': 'text/html; charset=utf-8',
  '.css': 'text/css; charset=utf-8',
  '.mjs': 'text/javascript; charset=utf-8',
  '.svg': 'image/svg+xml',
};

/** The build packs the folder page/ into one module, so that bundlers take it along and no request reads a file. */
export function loadAssets(): Map<string, Answer> {
  const assets = new Map<string, Answer>();
  for (const [name, body] of Object.entries<string>(require('./page.json'))) {
    const type = TYPES[extname(name)];
    if (type) assets.set(name, { headers: { 'content-type': type }, body });
  }
  return assets;
}
