// Installs the build's tools if they are missing, and builds the addon, dist/ and index.d.ts.

import { execSync } from 'node:child_process';
import { existsSync, rmSync, statSync } from 'node:fs';
import { fileURLToPath } from 'node:url';

process.chdir(fileURLToPath(new URL('..', import.meta.url)));

/** @param {string} command */
const run = (command) => execSync(command, { stdio: ['ignore', process.stderr, process.stderr] });

const installed = 'node_modules/.package-lock.json';
if (!existsSync(installed) || statSync(installed).mtimeMs < statSync('package-lock.json').mtimeMs) {
  run('npm ci --include=dev --ignore-scripts');
}

// The generated loader and its types stay private; index.d.ts comes from the public TypeScript.
run('npx napi build --release --platform --output-dir native --js binding.js --dts binding.d.ts -- --locked');
rmSync('dist', { recursive: true, force: true });
run('npx tsc');
run(
  'npx dts-bundle-generator --silent --no-banner --no-check --export-referenced-types=false -o index.d.ts lib/index.ts',
);
