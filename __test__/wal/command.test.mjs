// The command, with a streamed table in its config.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { commandOn, tempFile } from '../operations/scenario.mjs';
import { idsOf, outboxError } from '../support/outbox-checks.mjs';
import { openRabbitMq } from '../support/sinks/rabbitmq.mjs';
import { serverOf, streamedTable, VERSIONS } from './streamed-table.mjs';

const server = await serverOf(VERSIONS.at(-1));

test('an id in skip is read as it is written, or refused', async (t) => {
  const { url, relay } = await streamedTable(t, server, {
    schema: `CREATE TABLE events AS
      SELECT unnest('{007,7,9007199254740992,9007199254740993}'::text[]) AS id, '1'::jsonb AS payload`,
  });
  const { sink, received, settled } = await openRabbitMq(t);
  const source =
    '{ table: events, columns: { id: id, payload: payload }, backfill: true, skip: [007, 9007199254740993] }';
  const config = tempFile(t, 'relay.yaml', `sink: ${JSON.stringify(sink)}\nsource: ${source}`);
  await commandOn(t, url).run('relay', '--once', '--config', config).then(settled);
  assert.deepEqual(idsOf(received), ['7', '9007199254740992']);
  assert.throws(() => relay(sink, { source: { skip: [2 ** 53] } }), outboxError('INVALID_OPTION', /quotes/));
});

test('a command that reads the outbox table does not say to migrate', async (t) => {
  const { url } = await streamedTable(t, server);
  const config = tempFile(t, 'relay.yaml', 'source: { table: events, columns: debezium }');
  for (const name of ['status', 'list']) {
    assert.doesNotMatch(await commandOn(t, url).refused([name, '--config', config], /streams a table/, 1), /migrate/);
  }
});
