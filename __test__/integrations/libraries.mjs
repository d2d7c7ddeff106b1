// The libraries that users bring. They are large, so they are installed on first use and not with the package's own.

import { execFile } from 'node:child_process';
import { createHash } from 'node:crypto';
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { until } from '../support/until.mjs';

const HOME = fileURLToPath(new URL('.', import.meta.url));
const [STAMP, LOCK] = [join(HOME, 'node_modules/.installed'), join(HOME, 'install.lock')];
const WANTED = createHash('sha256')
  .update(readFileSync(join(HOME, 'package-lock.json')))
  .update(readFileSync(join(HOME, 'prisma/schema.prisma')))
  .digest('hex');

/** A path inside the installed libraries. */
export const libraryPath = (path) => join(HOME, 'node_modules', path);
export const library = (name) => import(name);

await until(() => read(STAMP) === WANTED || (takeLock() && install()), 'the libraries to be installed', 600_000);

async function install() {
  const run = (program, args, env) =>
    promisify(execFile)(program, args, { cwd: HOME, env: { ...process.env, ...env } });
  try {
    if (read(STAMP) === WANTED) return true;
    console.error(`Installing the libraries of ${join(HOME, 'package.json')}`);
    await run('npm', ['ci', '--include=dev', '--ignore-scripts', '--no-audit', '--no-fund']);
    // Generating a client does not use the schema engine, but Prisma downloads one unless it is given a path.
    const offline = { CHECKPOINT_DISABLE: '1', PRISMA_SCHEMA_ENGINE_BINARY: process.execPath };
    await run(process.execPath, [libraryPath('prisma/build/index.js'), 'generate'], offline);
    writeFileSync(STAMP, WANTED);
    return true;
  } finally {
    rmSync(LOCK, { force: true });
  }
}

/** Test files run side by side. The lock names its holder, so that a killed install blocks nobody. */
function takeLock() {
  try {
    writeFileSync(LOCK, String(process.pid), { flag: 'wx' });
    return true;
  } catch (error) {
    if (error.code !== 'EEXIST') throw error;
    const holder = Number(read(LOCK));
    if (holder && !isAlive(holder)) rmSync(LOCK, { force: true });
    return false;
  }
}

function isAlive(pid) {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}

function read(path) {
  try {
    return readFileSync(path, 'utf8');
  } catch {
    return undefined;
  }
}
