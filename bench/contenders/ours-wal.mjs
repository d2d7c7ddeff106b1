// Streams the classic table from the WAL, as Debezium does.

import { fillClassicColumns, insertEvent, insertEvents } from '../classic-table.mjs';
import { loadBroker } from '../harness/plugins.mjs';
import { createStreamedTable } from '../streamed-table.mjs';
import { createOutbox } from './ours.mjs';

/** @import { RelayOptions, Sink } from '../../index.js' */
/** @import { Contender, Context, Service } from '../harness/plugins.mjs' */

/**
 * The writers use plain SQL, so that only the WAL can tell the relay of a commit.
 * @param {Context} context
 * @param {RelayOptions['source']} source
 * @returns {Promise<Service>}
 */
export async function openWalRelay(context, source) {
  const { relaySink } = await loadBroker(context.sink.type);
  const sink = /** @type {Sink} */ (relaySink?.(context.sink) ?? context.sink);
  const outbox = createOutbox({ pool: context.pool });
  return {
    enqueue: insertEvent,
    enqueueMany: insertEvents,
    async startRelay() {
      const relay = outbox.relay({ source, sink });
      await relay.start();
      return () => relay.stop();
    },
  };
}

/** @type {Contender} */
export default {
  ordered: true,
  limits: { relays: 1 },
  install: createStreamedTable,
  fill: fillClassicColumns,
  open: (context) =>
    openWalRelay(context, { type: 'wal', table: 'outbox', columns: 'classic', slot: 'outbox', publication: 'outbox' }),
};
