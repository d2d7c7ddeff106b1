// Ours through the handler sink, publishing with the same Node client as the peers.

import { connectPublisher } from '../harness/plugins.mjs';
import ours, { openOutbox } from './ours.mjs';

/** @import { Contender } from '../harness/plugins.mjs' */

const CONCURRENCY = 1000;

/** @type {Contender} */
export default {
  ...ours,
  async open(context) {
    const publisher = await connectPublisher(context);
    /** @param {import('../../index.js').OutboxEvent} event */
    const publish = async ({ id, aggregateType, aggregateId, type, payloadJson = '', createdAt }) => {
      await publisher.publish({ id, aggregateType, aggregateId, type, payloadJson, createdAtMs: createdAt.getTime() });
    };
    return openOutbox(context, { type: 'handler', publish, concurrency: CONCURRENCY });
  },
};
