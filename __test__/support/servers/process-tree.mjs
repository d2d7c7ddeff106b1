import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';

/**
 * Kills a process and all its descendants, and waits until they are gone. Killing its process group would miss
 * PostgreSQL's backends and Erlang's port programs, which start sessions of their own.
 */
export async function killTree(root) {
  const tree = new Set();
  // Each generation is frozen before the next is listed, so that none can fork unseen or react to another's death.
  for (let generation = [root]; generation.length > 0; ) {
    for (const pid of generation) {
      send(pid, 'SIGSTOP');
      tree.add(pid);
    }
    generation = livingProcesses()
      .filter(({ pid, parent }) => tree.has(parent) && !tree.has(pid))
      .map(({ pid }) => pid);
  }
  for (const pid of tree) send(pid, 'SIGKILL');
  while (livingProcesses().some(({ pid }) => tree.has(pid))) await sleep(10);
}

/** Asks a process to end with `signal`, and kills its tree if it has not done so in time. */
export async function endTree(root, signal, graceMs = 5_000) {
  if (signal === 'SIGKILL') return killTree(root);
  send(root, signal);
  const deadline = Date.now() + graceMs;
  while (livingProcesses().some(({ pid }) => pid === root)) {
    if (Date.now() > deadline) return killTree(root);
    await sleep(20);
  }
}

function send(pid, signal) {
  try {
    process.kill(pid, signal);
  } catch (error) {
    if (error.code !== 'ESRCH') throw error;
  }
}

// Slim Linux images have no ps, and other systems have no /proc.
const livingProcesses = process.platform === 'linux' ? listFromProc : listFromPs;

function listFromProc() {
  const pids = readdirSync('/proc').filter((name) => /^\d+$/.test(name));
  return pids.flatMap((pid) => {
    try {
      const status = readFileSync(`/proc/${pid}/status`, 'utf8');
      // A process shows as a zombie once its first thread ends, but holds its sockets until its last one does.
      const hasEnded = /^State:\s+Z/m.test(status) && /^Threads:\s+1$/m.test(status);
      return hasEnded ? [] : { pid: Number(pid), parent: Number(/^PPid:\s+(\d+)/m.exec(status)[1]) };
    } catch {
      return []; // It ended after the listing.
    }
  });
}

function listFromPs() {
  const table = execFileSync('ps', ['-A', '-o', 'pid=', '-o', 'ppid=', '-o', 'state='], { encoding: 'utf8' });
  const rows = [...table.matchAll(/^ *(\d+) +(\d+) +[^Z ]/gm)];
  return rows.map(([, pid, parent]) => ({ pid: Number(pid), parent: Number(parent) }));
}
