// Clears away the processes and folders that a test process leaves behind. No exit handler runs after SIGKILL, but the
// kernel always closes a dead process's pipes, so this file runs as a second process and waits for its input to end.

import { spawn } from 'node:child_process';
import { rm } from 'node:fs/promises';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { endTree } from './process-tree.mjs';

const thisFile = fileURLToPath(import.meta.url);
const leftovers = new Set();
let toReaper;

/** Has `{ pid, signal }` ended or `{ dir }` removed when this process ends. Returns a function that calls that off. */
export function reapOnExit(leftover) {
  leftovers.add(leftover);
  report();
  return () => {
    leftovers.delete(leftover);
    report();
  };
}

function report() {
  if (!toReaper) {
    // Started through a shell that exits at once, so that killing this process's tree does not kill its reaper too.
    const args = ['-c', '"$0" "$1" <&3 &', process.execPath, thisFile];
    const shell = spawn('/bin/sh', args, { detached: true, stdio: ['ignore', 'ignore', 'ignore', 'pipe'] });
    toReaper = shell.stdio[3].unref();
  }
  toReaper.write(`${JSON.stringify([...leftovers])}\n`);
}

async function reap() {
  let lastReport = '[]';
  for await (const line of createInterface({ input: process.stdin })) lastReport = line;
  // Newest first, so that a server has ended before its folder goes.
  for (const { pid, signal, dir } of JSON.parse(lastReport).reverse()) {
    if (pid) await endTree(pid, signal);
    else await rm(dir, { recursive: true, force: true, maxRetries: 5 });
  }
}

if (process.argv[1] === thisFile) await reap();
