import { createRequire } from 'node:module';
import { fillClassicColumns } from '../classic-table.mjs';
import { loadBroker } from '../harness/plugins.mjs';

/** @import { Sink } from '../../index.js' */
/** @import { Contender, Context, Service } from '../harness/plugins.mjs' */

/** @type {typeof import('../../index.js')} */
export const { createOutbox } = createRequire(import.meta.url)('../..');

/**
 * @param {Context} context
 * @param {Sink} sink
 * @returns {Service}
 */
export function openOutbox({ pool, goal }, sink) {
  const outbox = createOutbox({ pool });
  return {
    enqueue: (client, event) => outbox.enqueue(client, event),
    enqueueMany: (client, events) => outbox.enqueue(client, events),
    drain: () => outbox.relay({ sink }).drain(),
    async startRelay() {
      const relay = outbox.relay({ sink });
      // With polls this rare, the latency is that of the wake-up on commit.
      await relay.start(goal === 'latency' ? { intervalMs: 2000 } : {});
      return () => relay.stop();
    },
  };
}

/** @type {Contender} */
export default {
  ordered: true,
  async install(pool) {
    const outbox = createOutbox({ pool });
    await outbox.migrate();
    await outbox.close();
  },
  fill: fillClassicColumns,
  async open(context) {
    const { relaySink } = await loadBroker(context.sink.type);
    return openOutbox(context, /** @type {Sink} */ (relaySink?.(context.sink) ?? context.sink));
  },
};
