// Its logical replication listener, which is far faster than its polling one.

import { randomUUID } from 'node:crypto';
import {
  createReplicationSemaphoreConcurrencyController,
  DatabaseSetup,
  getDisabledLogger,
  initializeMessageStorage,
  initializeReplicationMessageListener,
} from 'pg-transactional-outbox';
import { connectPublisher } from '../harness/plugins.mjs';

const CONCURRENCY = 10;

// The two protections cost a transaction a message, and its documented defaults for an outbox leave them off.
const settings = {
  dbSchema: 'public',
  dbTable: 'outbox',
  dbPublication: 'outbox_publication',
  dbReplicationSlot: 'outbox_slot',
  enableMaxAttemptsProtection: false,
  enablePoisonousMessageProtection: false,
};

/** @type {import('../harness/plugins.mjs').Contender} */
export default {
  ordered: false,
  // It slows down as the backlog grows, so a small one shows it at its best. A slot has one reader.
  limits: { backlog: 3000, relays: 1 },

  async install(pool) {
    const table = { schema: settings.dbSchema, table: settings.dbTable };
    await pool.query(
      DatabaseSetup.dropAndCreateTable({ ...table, outboxOrInbox: 'outbox', database: '', listenerRole: '' }),
    );
    await pool.query(`CREATE PUBLICATION ${settings.dbPublication} FOR TABLE outbox WITH (publish = 'insert')`);
    await pool.query("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", [settings.dbReplicationSlot]);
  },

  fill: (pool, events) =>
    pool.query(
      `INSERT INTO outbox (id, aggregate_type, aggregate_id, message_type, payload)
       SELECT * FROM json_to_recordset($1)
         AS event (id uuid, "aggregateType" text, "aggregateId" text, type text, payload jsonb)`,
      [JSON.stringify(events)],
    ),

  async open(context) {
    const logger = getDisabledLogger();
    const store = initializeMessageStorage({ outboxOrInbox: 'outbox', settings }, logger);
    return {
      enqueue: (client, { type, ...event }) => store({ ...event, id: randomUUID(), messageType: type }, client),
      async startRelay() {
        const publisher = await connectPublisher(context);
        const database = { connectionString: context.databaseUrl };
        const [shutdown] = initializeReplicationMessageListener(
          { outboxOrInbox: 'outbox', dbListenerConfig: database, dbHandlerConfig: database, settings },
          {
            async handle({ id, aggregateType, aggregateId, messageType: type, payload, createdAt }) {
              const payloadJson = JSON.stringify(payload);
              const createdAtMs = Date.parse(createdAt);
              await publisher.publish({ id, aggregateType, aggregateId, type, payloadJson, createdAtMs });
            },
          },
          logger,
          context.goal === 'throughput'
            ? { concurrencyStrategy: createReplicationSemaphoreConcurrencyController(CONCURRENCY) }
            : {},
        );
        return () => shutdown().then(publisher.close);
      },
    };
  },
};
