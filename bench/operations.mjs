// Times what an operator waits for, on a large table in a throwaway server. Build first.
//
//   node bench/operations.mjs [--delivered 5000000] [--pending 1000000] [--runs 7]

import { once } from 'node:events';
import { createServer } from 'node:http';
import { createRequire } from 'node:module';
import { parseArgs } from 'node:util';
import { startPostgres } from './harness/test-support.mjs';

// This folder has a package.json of its own, so the package is looked up from the root.
const load = createRequire(new URL('../package.json', import.meta.url));
/** @type {typeof import('../index.js')} */
const { createOutbox } = load('pg-outbox-relay');
/** @type {typeof import('../dashboard.js')} */
const { createDashboard } = load('pg-outbox-relay/dashboard');
/** @type {typeof import('pg')} */
const { Pool } = load('pg');

const BATCH = 500_000;
const { values } = parseArgs({
  options: {
    delivered: { type: 'string', default: '5000000' },
    pending: { type: 'string', default: '1000000' },
    runs: { type: 'string', default: '7' },
  },
});
const [delivered, pending, runs] = [values.delivered, values.pending, values.runs].map(Number);
if (![delivered, pending, runs].every(Number.isInteger) || delivered < 0 || pending < 1000 || runs < 1) {
  console.error('Give whole numbers, with at least 1000 for --pending and 1 for --runs.');
  process.exit(2);
}

const server = await startPostgres();
const pool = new Pool({ connectionString: server.url });
const outbox = createOutbox({ pool });
const dashboard = createServer(createDashboard({ outbox, authorize: () => true })).listen(0, '127.0.0.1');
try {
  await once(dashboard, 'listening');
  await outbox.migrate();
  await fill();
  await measure();
} finally {
  dashboard.close().closeAllConnections();
  await outbox.close();
  await pool.end();
  await server.stop();
}

/** Aggregates have ten events each. One in a hundred of the pending ones is stuck behind a dead first event. */
async function fill() {
  const total = delivered + pending;
  for (let done = 0; done < total; done += BATCH) {
    console.error(`Writing rows: ${done} of ${total}`);
    await pool.query(
      `INSERT INTO outbox (id, aggregate_type, aggregate_id, type, payload, created_at, processed_at,
         parked, retry_at, attempts, error_code, error_message)
       SELECT lpad(to_hex(n), 32, '0')::uuid, 'Order', n / 10, 'Type' || n % 7,
         jsonb_build_object('n', n, 'note', repeat('x', 150)), at, CASE WHEN n < $3 THEN at END,
         stuck, CASE WHEN dead THEN timestamptz 'infinity' END, dead::int,
         CASE WHEN dead THEN 'PERMANENT_ERROR' END, CASE WHEN dead THEN 'Refused' END
       FROM generate_series($1::int, $2::int) AS n,
       LATERAL (SELECT now() - ($4 - n) * interval '1 ms' AS at, n / 10 * 10 >= $3 AND n / 10 % 100 = 0 AS stuck) AS event,
       LATERAL (SELECT stuck AND n % 10 = 0 AS dead) AS head`,
      [done, Math.min(done + BATCH, total) - 1, delivered, total],
    );
  }
  await pool.query('VACUUM ANALYZE outbox');
  await pool.query('CHECKPOINT');
}

async function measure() {
  const { port } = /** @type {import('node:net').AddressInfo} */ (dashboard.address());
  /** @param {string} path */
  const view = (path) => async () => {
    const response = await fetch(`http://127.0.0.1:${port}/_/api/${path}`);
    const body = await response.text();
    if (!response.ok) throw new Error(`${path}: ${body}`);
  };
  const [[dead], [waiting]] = [
    await outbox.list({ state: 'dead', limit: 1 }),
    await outbox.list({ state: 'waiting', limit: 1 }),
  ];
  const subjects = {
    'status()': () => outbox.status(),
    'metrics()': () => outbox.metrics(),
    'overview, and the status command': view('overview'),
    'first page of events': view('events'),
    ...Object.fromEntries(
      ['dead', 'waiting', 'delivered'].map((state) => [`${state} events`, view(`events?state=${state}`)]),
    ),
    'search by id': view(`events?id=${dead.id}`),
    'search by aggregate': view(`events?aggregateId=${dead.aggregateId}`),
    'search by type': view('events?type=Type3'),
    'search that finds nothing': view('events?type=Missing'),
    'detail of a dead event': view(`event?id=${dead.id}`),
    'detail of a waiting event': view(`event?id=${waiting.id}`),
    'search everything (unbounded)': view(`events?aggregateId=${dead.aggregateId}&deep=1`),
  };

  console.log(`${delivered} delivered and ${pending} undelivered rows, ${runs} runs\n`);
  console.log('| What | First, ms | Median, ms | Slowest, ms |\n|---|--:|--:|--:|');
  for (const [name, subject] of Object.entries(subjects)) {
    const times = [];
    for (let run = 0; run < runs; run++) {
      const start = performance.now();
      await subject();
      times.push(Math.round(performance.now() - start));
    }
    const sorted = times.toSorted((a, b) => a - b);
    console.log(`| ${name} | ${times[0]} | ${sorted[runs >> 1]} | ${sorted.at(-1)} |`);
  }
}
