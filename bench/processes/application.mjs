// The user's process: one contender, its relay, and the writers beside it.

import { existsSync, readFileSync } from 'node:fs';
import { performance } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { nowMs } from '../harness/clock.mjs';
import { loadContender } from '../harness/plugins.mjs';
import { openOrm } from '../harness/test-support.mjs';
import { eventMaker } from '../workload.mjs';

/** @import { EventLoopUtilization } from 'node:perf_hooks' */
/** @import { Context, Service } from '../harness/plugins.mjs' */

const BLOCK_PERIOD_MS = 50;
const SPARE_CONNECTIONS = 4;
const STEADY_PER_WRITER = 200;

/** @type {Context} */
let context;
/** @type {Service} */
let service;
/** @type {{ stop(): Promise<unknown>, cpuAtStart: NodeJS.CpuUsage, loopAtStart: EventLoopUtilization }} */
let relay;
/** With pg loaded and nothing of the contender's. */
const idleKb = peakKb();

/**
 * @param {string} contender
 * @param {Omit<Context, 'pool'>} given
 */
export async function open(contender, given) {
  const pool = new pg.Pool({ connectionString: given.databaseUrl, max: given.settings.writers + SPARE_CONNECTIONS });
  context = { ...given, pool };
  service = await (await loadContender(contender)).open(context);
}

export async function startRelay() {
  const cpuAtStart = process.cpuUsage();
  relay = { cpuAtStart, stop: await service.startRelay(), loopAtStart: performance.eventLoopUtilization() };
}

/** The CPU time covers every thread from start to stop, so work that a relay puts off is counted too. */
export async function stopRelay() {
  await relay.stop();
  const { user, system } = process.cpuUsage(relay.cpuAtStart);
  const loop = performance.eventLoopUtilization(relay.loopAtStart).utilization;
  const apart = service.usage?.();
  if (apart) return { ...apart, loop, addedMb: apart.peakMb };
  return { cpuUs: user + system, loop, peakMb: peakKb() / 1024, addedMb: (peakKb() - idleKb) / 1024 };
}

export const drain = () => supported('drain')();

/** Spins rather than sleeps: a busy service takes a core away from native threads as well. */
export function blockEventLoop() {
  setInterval(() => {
    const untilMs = nowMs() + context.settings.blockedMs;
    while (nowMs() < untilMs);
  }, BLOCK_PERIOD_MS);
}

/**
 * @param {number} count
 * @param {string} [library] An ORM to write through, in place of pg.
 * @returns For each event, the time just before its COMMIT was asked for.
 */
export async function writeSteadily(count, library) {
  const enqueue = supported('enqueue');
  const make = eventMaker(context.settings);
  const orm = library ? await openOrm(library, context.databaseUrl) : { transaction: transact };
  const startMs = nowMs();
  /** @type {number[]} */
  const committingAtMs = [];
  const writers = Math.ceil(context.settings.rate / STEADY_PER_WRITER);
  /** @param {number} first */
  async function write(first) {
    for (let n = first; n < count; n += writers) {
      await sleep(Math.max(0, startMs + (n * 1000) / context.settings.rate - nowMs()));
      await orm.transaction(async (handle) => {
        await enqueue(handle, make(n));
        committingAtMs[n] = nowMs();
      });
      service.afterCommit?.(make(n));
    }
  }
  await Promise.all(Array.from({ length: writers }, (_, first) => write(first)));
  return committingAtMs;
}

let written = 0;

/**
 * Keeps all writers busy, with one event a transaction.
 * @param {number} durationMs
 */
export function writeSingly(durationMs) {
  const enqueue = supported('enqueue');
  const make = eventMaker(context.settings);
  return writeFlatOut(durationMs, context.settings.writers, (client) => enqueue(client, make(written++)));
}

/**
 * Keeps one writer busy, with a batch a transaction.
 * @param {number} durationMs
 */
export function writeBatches(durationMs) {
  const enqueueMany = supported('enqueueMany');
  const make = eventMaker(context.settings);
  const nextBatch = () => Array.from({ length: context.settings.batch }, () => make(written++));
  return writeFlatOut(durationMs, 1, (client) => enqueueMany(client, nextBatch()));
}

/**
 * @param {number} durationMs
 * @param {number} writers
 * @param {(client: pg.ClientBase) => Promise<unknown>} write
 */
async function writeFlatOut(durationMs, writers, write) {
  const [startMs, writtenBefore] = [nowMs(), written];
  await Promise.all(
    Array.from({ length: writers }, async () => {
      while (nowMs() - startMs < durationMs) await transact(write);
    }),
  );
  return { perSecond: ((written - writtenBefore) * 1000) / (nowMs() - startMs), total: written };
}

/** @param {(client: pg.ClientBase) => Promise<unknown>} write */
async function transact(write) {
  const client = await context.pool.connect();
  await client.query('BEGIN');
  await write(client);
  await client.query('COMMIT');
  client.release();
}

/**
 * @template {keyof Service} Name
 * @param {Name} name
 */
function supported(name) {
  const method = service[name];
  if (!method) throw new Error(`This scenario needs a contender that has ${name}`);
  return method;
}

/** On Linux, `maxRSS` starts at the size of the parent that forked this process. */
function peakKb() {
  const status = existsSync('/proc/self/status') ? readFileSync('/proc/self/status', 'utf8') : '';
  return Number(status.match(/VmHWM:\s*(\d+)/)?.[1] ?? process.resourceUsage().maxRSS);
}
