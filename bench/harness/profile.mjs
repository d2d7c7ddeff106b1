// Where the machine's time goes. A rate that all processes share two cores for means little without it.

import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { cpus } from 'node:os';

/** The kernel reports CPU time in hundredths of a second. */
const TICK_US = 10_000;

/**
 * @param {{ database: number, broker: number }} servers The id of each one's first process.
 * @returns The function that gives the microseconds since, of each server and of idle cores. Only Linux tells the former.
 */
export function startProfile(servers) {
  const before = readTotals(servers);
  return () => {
    const { database, broker, idle } = readTotals(servers);
    return { database: database - before.database, broker: broker - before.broker, idle: idle - before.idle };
  };
}

/** @param {{ database: number, broker: number }} servers */
function readTotals({ database, broker }) {
  const processes = existsSync('/proc/self/stat') ? readdirSync('/proc').flatMap(readProcess) : [];
  /** @type {(pid: number) => number} */
  const ofTree = (pid) =>
    processes
      .filter(({ parent }) => parent === pid)
      .reduce((us, child) => us + ofTree(child.pid), processes.find((each) => each.pid === pid)?.us ?? Number.NaN);
  const idle = cpus().reduce((us, { times }) => us + times.idle * 1000, 0);
  return { database: ofTree(database), broker: ofTree(broker), idle };
}

/** @param {string} name */
function readProcess(name) {
  if (!/^\d+$/.test(name)) return [];
  try {
    const stat = readFileSync(`/proc/${name}/stat`, 'utf8');
    const fields = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
    // Its own user and system time, and those of its children that have ended.
    const us = fields.slice(11, 15).reduce((sum, ticks) => sum + Number(ticks) * TICK_US, 0);
    return { pid: Number(name), parent: Number(fields[1]), us };
  } catch {
    return []; // It ended after the listing.
  }
}
