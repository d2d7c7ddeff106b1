// The broker alone, fed the same messages from memory. Its memory figure is that of the whole prepared backlog.

import { loadBroker } from '../harness/plugins.mjs';
import { healthyEvents } from '../workload.mjs';

/** @type {import('../harness/plugins.mjs').Contender} */
export default {
  ordered: true,
  limits: { relays: 1, blockedMs: 0 },
  install: async () => {},
  fill: async () => {},
  async open({ sink, settings }) {
    const broker = await loadBroker(sink.type);
    const feed = await broker.prepareFeed(sink, messages(settings));
    return {
      async startRelay() {
        const feeding = feed();
        return () => feeding;
      },
    };
  },
};

/** @param {import('../harness/options.mjs').Settings} settings */
function* messages(settings) {
  for (const { payload, ...event } of healthyEvents(settings)) {
    yield { ...event, payloadJson: JSON.stringify(payload), createdAtMs: Date.now() };
  }
}
