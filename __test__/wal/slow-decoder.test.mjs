import assert from 'node:assert/strict';
import { test } from 'node:test';
import { openClient } from '../support/outbox-checks.mjs';
import { scriptedSink } from '../support/scripted.mjs';
import { until } from '../support/until.mjs';
import { serverOf, streamedTable, TABLE, VERSIONS } from './streamed-table.mjs';

// A server of its own, since no slot can be made on it while the lock is held.
const server = await serverOf(VERSIONS[0]);

test('a server that is silent for long over one transaction is given longer, and gets through it', async (t) => {
  const schema = `${TABLE}; CREATE TYPE mood AS ENUM ('calm'); ALTER TABLE events ADD mood mood DEFAULT 'calm'`;
  const { url, sql, prepare, start, write, warned, slots } = await streamedTable(t, server, { schema });
  await prepare();
  await write('a:1');
  // The server needs this catalogue to print the row, and says nothing while it waits.
  const locker = await openClient(t, url);
  await locker.query('BEGIN; LOCK pg_enum');
  const { sink, deliveries } = scriptedSink();
  await start(sink);
  await warned('DATABASE_UNAVAILABLE');

  const [{ active_pid: first }] = await slots();
  await sql('SELECT pg_terminate_backend($1)', [first]);
  const outlasting = `SELECT pid FROM pg_stat_replication WHERE pid <> $1 AND backend_start < now() - interval '17 s'`;
  const { pid } = await until(
    async () => (await sql(outlasting, [first]))[0],
    'a second connection to outlast the first',
  );
  await locker.query('COMMIT');
  await deliveries(1);
  assert.equal((await slots())[0].active_pid, pid);
});
