// Every source that the fault suite runs on. `open(t, database)` gets an `emptyDatabase`, and resolves to:
// - `options`, for the relays;
// - `write(client, events)`, which inserts `{ id, aggregate, n }` events in the client's transaction;
// - optionally `isDrained()`, if the source can tell that it has nothing left;
// - optionally `hasOneReader`, if the relays stand by for the one that streams;
// - optionally `faults` of its own, as in catalogue.mjs.

import { event, openOutbox } from '../fixture.mjs';

export const sources = [
  { name: 'polling', open: outboxTable({}) },
  { name: 'wal', open: outboxTable({ source: 'wal' }) },
  { name: 'streamed', open: streamedTable },
];

async function streamedTable(_, { sql }) {
  await sql('CREATE TABLE events (id uuid, aggregatetype text, aggregateid text, type text, payload jsonb)');
  const insert = `INSERT INTO events SELECT id, 'Order', aggregate, 'OrderChanged', jsonb_build_object('n', n)
                  FROM json_to_recordset($1) AS event (id uuid, aggregate text, n int)`;
  return {
    options: { source: { type: 'wal', table: 'events', columns: 'debezium' } },
    write: (client, events) => client.query(insert, [JSON.stringify(events)]),
    hasOneReader: true,
  };
}

/** A source that reads the table that `migrate` makes. */
function outboxTable(options) {
  return async (t, { pool }) => {
    const { outbox } = openOutbox(t, { pool });
    await outbox.migrate();
    const toEvent = ({ id, aggregate, n }) => event(aggregate, n, { id });
    return {
      options,
      write: (client, events) => outbox.enqueue(client, events.map(toEvent)),
      async isDrained() {
        const { pending, dead } = await outbox.status();
        return pending + dead === 0;
      },
    };
  };
}
