// Compiled and never run: a handler's `client` has the type of the ORM's own transaction.

import type { EntityManager as MikroManager } from '@mikro-orm/postgresql';
import type { Prisma, PrismaClient } from '@prisma/client';
import type { NodePgDatabase } from 'drizzle-orm/node-postgres';
import type { Knex } from 'knex';
import type { Kysely, Transaction as KyselyTransaction } from 'kysely';
import { createOutbox } from 'pg-outbox-relay';
import type { Sql, TransactionSql } from 'postgres';
import type { Sequelize, Transaction } from 'sequelize';
import type { DataSource, EntityManager } from 'typeorm';

declare const sql: Sql;
declare const drizzle: NodePgDatabase;
declare const kysely: Kysely<{ orders: { id: string } }>;
declare const knex: Knex;
declare const prisma: PrismaClient;
declare const source: DataSource;
declare const sequelize: Sequelize;
declare const em: MikroManager;

/** Refuses `any` too. */
declare function is<Expected>(): <T extends Expected>(value: T, ...notAny: 0 extends 1 & T ? [never] : []) => void;

const outbox = createOutbox();
const from = { type: 'rabbitmq', queue: 'billing' } as const;

outbox.consumer({
  from,
  transaction: (work) => sql.begin(work),
  handler: (_, { client }) => is<TransactionSql>()(client),
});
outbox.consumer({
  from,
  transaction: (work) => drizzle.transaction(work),
  handler: (_, { client }) => is<{ rollback(): never }>()(client),
});
outbox.consumer({
  from,
  transaction: (work) => kysely.transaction().execute(work),
  handler: (_, { client }) => is<KyselyTransaction<{ orders: { id: string } }>>()(client),
});
outbox.consumer({
  from,
  transaction: (work) => knex.transaction(work),
  handler: (_, { client }) => is<Knex.Transaction>()(client),
});
outbox.consumer({
  from,
  transaction: (work) => prisma.$transaction(work, { timeout: 30_000 }),
  handler: (_, { client }) => is<Prisma.TransactionClient>()(client),
});
outbox.consumer({
  from,
  transaction: (work) => source.transaction(work),
  handler: (_, { client }) => is<EntityManager>()(client),
});
outbox.consumer({
  from,
  transaction: (work) => sequelize.transaction(work),
  handler: (_, { client }) => is<Transaction>()(client),
});
outbox.consumer({
  from,
  transaction: (work) => em.fork().transactional(work),
  handler: (_, { client }) => is<MikroManager>()(client),
});
