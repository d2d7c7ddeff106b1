import { execSync } from 'node:child_process';
import { statSync } from 'node:fs';

/** @param {string} path */
const modifiedAt = (path) => statSync(new URL(path, import.meta.url), { throwIfNoEntry: false })?.mtimeMs ?? 0;

if (modifiedAt('node_modules/.package-lock.json') < modifiedAt('package-lock.json')) {
  execSync('npm ci --no-audit --no-fund', { cwd: new URL('.', import.meta.url), stdio: ['ignore', 2, 2] });
}

// A static import would be resolved before the dependencies are there.
await import('./main.mjs');
