import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { chownSync, closeSync, mkdtempSync, openSync, readFileSync, writeFileSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { isRoot, serverAccount } from './account.mjs';
import { endTree } from './process-tree.mjs';
import { reapOnExit } from './reaper.mjs';

const START_TIMEOUT_MS = 120_000;

/** One throwaway server's folder, environment and processes. None of them outlives this process or keeps it alive. */
export class Sandbox {
  #binDir;
  #keepDir;
  #daemons = [];

  /** Returns `await setUp(sandbox)`, and leaves nothing behind if that throws. */
  static async create(name, programs, setUp) {
    const sandbox = new Sandbox(name, programs);
    try {
      return await setUp(sandbox);
    } catch (error) {
      await sandbox.destroy();
      throw error;
    }
  }

  constructor(name, { binDir, env }) {
    this.dir = mkdtempSync(join(tmpdir(), `outbox-${name}-`));
    this.#keepDir = reapOnExit({ dir: this.dir });
    this.#binDir = binDir;
    // Built from nothing, so that a developer's PG* or RABBITMQ_* variables cannot point a program at a real server.
    this.env = { HOME: this.dir, LC_ALL: 'C.UTF-8', ...env };
    handOver(this.dir);
  }

  path(name) {
    return join(this.dir, name);
  }

  /** Writes a file that only the server's account can read, and returns its path. */
  write(name, lines) {
    const path = this.path(name);
    writeFileSync(path, `${[lines].flat().join('\n')}\n`, { mode: 0o600 });
    handOver(path);
    return path;
  }

  copy(source, name) {
    return this.write(name, readFileSync(source, 'utf8'));
  }

  /** Runs a program to its end and returns what it printed. */
  async run(program, args) {
    const { stdout } = await promisify(execFile)(join(this.#binDir, program), args, this.#spawnOptions());
    return stdout;
  }

  /** Starts a server and waits until `isReady(pid)` gives true. `stopSignal` is its quickest tidy way out. */
  async launch(program, args, { isReady, stopSignal = 'SIGKILL' }) {
    const path = program.includes('/') ? program : join(this.#binDir, program);
    const daemon = new Daemon(path, args, this.#spawnOptions(), stopSignal);
    this.#daemons.push(daemon);
    await daemon.waitUntil(isReady);
    return daemon;
  }

  async destroy() {
    for (const daemon of this.#daemons.toReversed()) await daemon.end();
    await rm(this.dir, { recursive: true, force: true, maxRetries: 5 });
    this.#keepDir();
  }

  #spawnOptions() {
    return { cwd: this.dir, env: this.env, ...serverAccount };
  }
}

class Daemon {
  #child;
  #exited;
  #logFile;
  #stopSignal;

  constructor(program, args, options, stopSignal) {
    this.#stopSignal = stopSignal;
    this.#logFile = join(options.cwd, `${basename(program)}.log`);
    const log = openSync(this.#logFile, 'a');
    // Detached, so that Ctrl-C reaches the tests first and they decide when the server goes.
    this.#child = spawn(program, args, { ...options, detached: true, stdio: ['ignore', log, log] });
    closeSync(log);
    this.#child.unref();
    const spare = this.#child.pid && reapOnExit({ pid: this.#child.pid, signal: stopSignal });
    this.#exited = once(this.#child, 'exit').then(spare, (error) => writeFileSync(this.#logFile, error.message));
  }

  get pid() {
    return this.#child.pid;
  }

  get isRunning() {
    return this.#child.exitCode === null && this.#child.signalCode === null;
  }

  async waitUntil(isReady) {
    const deadline = Date.now() + START_TIMEOUT_MS;
    while (!(await isReady(this.#child.pid).catch(() => false))) {
      if (!this.isRunning) throw this.#failure('ended while starting');
      if (Date.now() > deadline) throw this.#failure(`was not ready after ${START_TIMEOUT_MS} ms`);
      await sleep(50);
    }
  }

  async end(signal = this.#stopSignal, graceMs) {
    if (!this.isRunning) return;
    this.#child.ref();
    await endTree(this.#child.pid, signal, graceMs);
    await this.#exited;
  }

  #failure(what) {
    return new Error(`${this.#child.spawnfile} ${what}:\n${readFileSync(this.#logFile, 'utf8').slice(-4_000)}`);
  }
}

function handOver(path) {
  if (isRoot) chownSync(path, serverAccount.uid, serverAccount.gid);
}
