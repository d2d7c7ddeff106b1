// Large libraries that only some tests need are in a package.json of their own, and are installed on first use.

import { execFile } from 'node:child_process';
import { createHash } from 'node:crypto';
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { until } from './until.mjs';

/** Installs again whenever the lockfile or one of `inputs` has changed. `finish(run)` follows each install. */
export async function installLibraries(home, { inputs = [], finish } = {}) {
  const [stamp, lock] = [join(home, 'node_modules/.installed'), join(home, 'install.lock')];
  const hash = createHash('sha256');
  for (const input of ['package-lock.json', ...inputs]) hash.update(readFileSync(join(home, input)));
  const wanted = hash.digest('hex');
  const run = (program, args, env) =>
    promisify(execFile)(program, args, { cwd: home, env: { ...process.env, ...env } });

  async function install() {
    try {
      if (read(stamp) === wanted) return true;
      console.error(`Installing the libraries of ${join(home, 'package.json')}`);
      await run('npm', ['ci', '--include=dev', '--ignore-scripts', '--no-audit', '--no-fund']);
      await finish?.(run);
      writeFileSync(stamp, wanted);
      return true;
    } finally {
      rmSync(lock, { force: true });
    }
  }
  await until(() => read(stamp) === wanted || (takeLock(lock) && install()), 'the libraries to be installed', 600_000);
}

/** Test files run side by side. The lock names its holder, so that a killed install blocks nobody. */
function takeLock(lock) {
  try {
    writeFileSync(lock, String(process.pid), { flag: 'wx' });
    return true;
  } catch (error) {
    if (error.code !== 'EEXIST') throw error;
    const holder = Number(read(lock));
    if (holder && !isAlive(holder)) rmSync(lock, { force: true });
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
