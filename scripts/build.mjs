// Installs the build's tools if they are missing, and builds the addon, dist/ and the type declarations.
// It is also the `prepare` script, which is what makes an install from a git URL work.

import { execSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';

process.chdir(fileURLToPath(new URL('..', import.meta.url)));

/** @param {string} command */
const run = (command) => execSync(command, { stdio: ['ignore', process.stderr, process.stderr] });

const preparing = process.env.npm_lifecycle_event === 'prepare';
// Before version 11, `npm pack` runs `prepare` in spite of --ignore-scripts.
if (preparing && process.env.npm_config_ignore_scripts === 'true') process.exit();

const installed = 'node_modules/.package-lock.json';
// Under `prepare`, npm has only just installed, and has saved the lockfile after that.
const stale = () => !preparing && statSync(installed).mtimeMs < statSync('package-lock.json').mtimeMs;
if (!existsSync(installed) || !existsSync('node_modules/@napi-rs/cli') || stale()) {
  run('npm ci --include=dev --ignore-scripts');
}

// lib/binary.ts is the loader, and the generated types stay private: index.d.ts comes from the public TypeScript.
run('npx napi build --release --platform --output-dir native --no-js --dts binding.d.ts -- --locked');
rmSync('dist', { recursive: true, force: true });
run('npx tsc');

const page = readdirSync('lib/dashboard/page').map((name) => [
  name,
  readFileSync(`lib/dashboard/page/${name}`, 'utf8'),
]);
writeFileSync('dist/dashboard/page.json', JSON.stringify(Object.fromEntries(page)));

const entries = {
  'index.d.ts': 'index.ts',
  'dashboard.d.ts': 'dashboard/index.ts',
  'testing.d.ts': 'testing/index.ts',
};
for (const [output, entry] of Object.entries(entries)) {
  run(
    `npx dts-bundle-generator --silent --no-banner --no-check --export-referenced-types=false -o ${output} lib/${entry}`,
  );
}
