import assert from 'node:assert/strict';
import { test } from 'node:test';
import { RelayProcess } from '../support/faults/relay-process.mjs';
import { scenario } from '../support/scripted.mjs';
import { openRabbitMq } from '../support/sinks/rabbitmq.mjs';

const MB = 2 ** 20;

// Each backlog is written in one transaction, and is well over the budget that it is given.
const BACKLOGS = [
  { name: '18 kB events', count: 10_000, bytes: 18_000, budgetMb: 100 },
  { name: '10 MB events', count: 24, bytes: 10 * MB, budgetMb: 160 },
  { name: 'one huge transaction of small events', count: 100_000, bytes: 1_700, budgetMb: 100 },
];

for (const { name, count, bytes, budgetMb } of BACKLOGS) {
  test(`a backlog of ${name} is delivered within a bounded memory`, async (t) => {
    const { url, sql } = await scenario(t);
    const { sink, channel, exchange } = await openRabbitMq(t, { bindings: [] });
    // A queue that confirms each message and keeps none.
    const { queue } = await channel.assertQueue('', { exclusive: true, maxLength: 0 });
    await channel.bindQueue(queue, exchange, '#');
    await sql(`INSERT INTO outbox (aggregate_type, aggregate_id, type, payload)
               SELECT 'Order', n, 'Large', to_jsonb(repeat('x', ${bytes})) FROM generate_series(1, ${count}) AS n`);

    const relay = await RelayProcess.open(t, url, { sink });
    const { rss } = await relay.usage();
    assert.deepEqual(await relay.drain(), { delivered: count, failed: 0, remaining: 0 });
    const grownMb = Math.round(((await relay.usage()).peakRss - rss) / MB);
    t.diagnostic(`${grownMb} MB for a backlog of ${Math.round((count * bytes) / MB)} MB`);
    assert(grownMb < budgetMb, `it grew by ${grownMb} MB`);
  });
}
