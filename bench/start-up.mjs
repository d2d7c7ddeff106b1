// What importing the package and a first enqueue add to the start of a process that has loaded pg.
// The connection is a stub, so the figure holds no round trip.

import { execFileSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';

const RUNS = 31;
const cwd = fileURLToPath(new URL('..', import.meta.url));

/** @param {string} load */
const probe = (load) => `(async () => {
  const { EventEmitter } = await ${load}('node:events');
  await ${load}('pg');
  const connection = new EventEmitter();
  const client = { connection, readyForQuery: true, getTransactionStatus: () => 'T', query: async () => ({ rows: [] }) };
  const began = performance.now();
  const { createOutbox } = await ${load}('pg-outbox-relay');
  await createOutbox().enqueue(client, { aggregateType: 'Order', aggregateId: 1, type: 'Created', payload: {} });
  console.log(performance.now() - began);
})()`;

for (const [load, type] of Object.entries({ require: 'commonjs', import: 'module' })) {
  const run = () => Number(execFileSync(process.execPath, [`--input-type=${type}`, '--eval', probe(load)], { cwd }));
  const times = Array.from({ length: RUNS }, run).sort((a, b) => a - b);
  console.log(`${load}: median ${times[RUNS >> 1].toFixed(1)} ms, fastest ${times[0].toFixed(1)} ms`);
}
