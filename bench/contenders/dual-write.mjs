// No outbox: it writes the row, commits, and then publishes from memory. That loses events, and is the least latency
// that any relay could have.

import { randomUUID } from 'node:crypto';
import { createClassicTable, fillClassicColumns, insertEvent } from '../classic-table.mjs';
import { connectPublisher } from '../harness/plugins.mjs';

/** @type {import('../harness/plugins.mjs').Contender} */
export default {
  ordered: false,
  install: createClassicTable,
  fill: fillClassicColumns,
  async open(context) {
    const publisher = await connectPublisher(context);
    return {
      enqueue: insertEvent,
      afterCommit({ payload, ...event }) {
        void publisher.publish({
          ...event,
          id: randomUUID(),
          payloadJson: JSON.stringify(payload),
          createdAtMs: Date.now(),
        });
      },
      startRelay: async () => publisher.close,
    };
  },
};
