// A job per event, with the batching that its manual recommends for throughput. Named queues would give it order
// per aggregate, at a great cost in speed, so it runs without.

import { randomUUID } from 'node:crypto';
import { Logger, run, runMigrations } from 'graphile-worker';
import { connectPublisher } from '../harness/plugins.mjs';

/** @import { Contender } from '../harness/plugins.mjs' */
/** @import { StoredEvent } from '../workload.mjs' */

const TASK = 'publish';

// It logs a line for every job by default.
const logger = new Logger(() => (level, message) => {
  if (level === 'error') console.error(message);
});

const TUNING = { concurrentJobs: 200, localQueue: { size: 1000 }, completeJobBatchDelay: 0, failJobBatchDelay: 0 };

/** @type {Contender} */
export default {
  ordered: false,
  install: (pool) => runMigrations({ connectionString: pool.options.connectionString, logger }),
  fill: (pool, events) =>
    pool.query(
      `SELECT FROM graphile_worker.add_jobs(ARRAY(
         SELECT ($1, event, NULL, NULL, NULL, NULL, NULL, NULL)::graphile_worker.job_spec
         FROM json_array_elements($2) AS event))`,
      [TASK, JSON.stringify(events)],
    ),
  open: async (context) => ({
    enqueue: (client, event) =>
      client.query('SELECT FROM graphile_worker.add_job($1, $2)', [
        TASK,
        JSON.stringify({ id: randomUUID(), ...event }),
      ]),
    async startRelay() {
      const publisher = await connectPublisher(context);
      const runner = await run({
        connectionString: context.databaseUrl,
        logger,
        noHandleSignals: true,
        preset: { worker: TUNING },
        taskList: {
          async [TASK](event, { job }) {
            const { id, aggregateType, aggregateId, type, payload } = /** @type {StoredEvent} */ (event);
            const payloadJson = JSON.stringify(payload);
            const createdAtMs = job.created_at.getTime();
            await publisher.publish({ id, aggregateType, aggregateId, type, payloadJson, createdAtMs });
          },
        },
      });
      return () => runner.stop().then(publisher.close);
    },
  }),
};
