// Each library behind one shape. `root` is what is no transaction, and `run` sends SQL through the library itself.

import { library } from './libraries.mjs';

const load = async (name) => (await library(name)).default;
const pgPool = async (url) => new (await load('pg')).Pool({ connectionString: url }).on('error', () => {});

const drizzleOn = (db, close) => ({
  root: db,
  transaction: (work) => db.transaction(work),
  savepoint: (tx, work) => tx.transaction(work),
  run: async (tx, sql) => tx.execute(sql),
  close,
});

async function typeOrm(url) {
  const { DataSource } = await library('typeorm');
  const source = await new DataSource({ type: 'postgres', url }).initialize();
  return { source, run: (tx, sql) => tx.query(sql), close: () => source.destroy() };
}

export const ORMS = {
  async 'postgres.js'(url) {
    const sql = (await load('postgres'))(url);
    return {
      root: sql,
      transaction: (work) => sql.begin(work),
      savepoint: (tx, work) => tx.savepoint(work),
      run: async (tx, text) => tx.unsafe(text),
      close: () => sql.end(),
    };
  },

  async 'Drizzle on pg'(url) {
    const [{ drizzle }, pool] = [await library('drizzle-orm/node-postgres'), await pgPool(url)];
    return drizzleOn(drizzle(pool), () => pool.end());
  },

  async 'Drizzle on postgres.js'(url) {
    const [{ drizzle }, sql] = [await library('drizzle-orm/postgres-js'), (await load('postgres'))(url)];
    return drizzleOn(drizzle(sql), () => sql.end());
  },

  async Kysely(url) {
    const { Kysely, PostgresDialect, CamelCasePlugin, sql } = await library('kysely');
    const dialect = new PostgresDialect({ pool: await pgPool(url) });
    const db = new Kysely({ dialect, plugins: [new CamelCasePlugin()] });
    const run = (tx, text) => sql.raw(text).execute(tx);
    return {
      root: db,
      transaction: (work) => db.transaction().execute(work),
      savepoint: (tx, work) =>
        plainSavepoint(
          (text) => run(tx, text),
          () => work(tx),
        ),
      run,
      close: () => db.destroy(),
    };
  },

  async Knex(url) {
    const knex = (await load('knex'))({ client: 'pg', connection: url });
    return {
      root: knex,
      transaction: (work) => knex.transaction(work),
      savepoint: (tx, work) => tx.transaction(work),
      run: async (tx, sql) => tx.raw(sql),
      close: () => knex.destroy(),
    };
  },

  async Prisma(url) {
    const [{ PrismaClient }, { PrismaPg }] = [await load('@prisma/client'), await library('@prisma/adapter-pg')];
    const prisma = new PrismaClient({ adapter: new PrismaPg({ connectionString: url }) });
    return {
      root: prisma,
      transaction: (work) => prisma.$transaction(work, { maxWait: 60_000, timeout: 60_000 }),
      savepoint: (tx, work) => tx.$transaction(work),
      run: async (tx, sql) => tx.$executeRawUnsafe(sql),
      close: () => prisma.$disconnect(),
    };
  },

  async "TypeORM's EntityManager"(url) {
    const { source, ...rest } = await typeOrm(url);
    return {
      root: source.manager,
      transaction: (work) => source.transaction(work),
      savepoint: (tx, work) => tx.transaction(work),
      ...rest,
    };
  },

  async "TypeORM's QueryRunner"(url) {
    const { source, ...rest } = await typeOrm(url);
    return {
      root: source,
      transaction: (work) => source.transaction((manager) => work(manager.queryRunner)),
      savepoint: (tx, work) => tx.manager.transaction(() => work(tx)),
      ...rest,
    };
  },

  async Sequelize(url) {
    const sequelize = new (await library('sequelize')).Sequelize(url, { logging: false });
    return {
      root: sequelize,
      transaction: (work) => sequelize.transaction(work),
      savepoint: (transaction, work) => sequelize.transaction({ transaction }, work),
      run: (transaction, sql) => sequelize.query(sql, { transaction }),
      close: () => sequelize.close(),
    };
  },

  async MikroORM(url) {
    const { MikroORM } = await library('@mikro-orm/postgresql');
    const orm = await MikroORM.init({ clientUrl: url, entities: [], discovery: { warnWhenNoEntities: false } });
    return {
      root: orm.em,
      transaction: (work) => orm.em.fork().transactional(work),
      savepoint: (em, work) => em.transactional(work),
      run: (em, sql) => em.execute(sql),
      close: () => orm.close(),
    };
  },

  async 'an adapter of your own'(url) {
    const pool = await pgPool(url);
    const adapter = (client) => ({ query: async (sql, values) => (await client.query(sql, values)).rows });
    const run = (tx, sql) => tx.query(sql, []);
    async function transaction(work) {
      const client = await pool.connect();
      let current = client;
      await client.query('BEGIN');
      try {
        const result = await work(adapter({ query: (...args) => current.query(...args) }));
        await client.query('COMMIT');
        return result;
      } finally {
        // From here on it runs outside any transaction, which the adapter does not know.
        current = pool;
        await client.query('ROLLBACK');
        client.release();
      }
    }
    return {
      root: adapter(pool),
      transaction,
      savepoint: (tx, work) =>
        plainSavepoint(
          (sql) => run(tx, sql),
          () => work(tx),
        ),
      run,
      close: () => pool.end(),
      writesOnAfterRollback: true,
    };
  },
};

async function plainSavepoint(run, work) {
  await run('SAVEPOINT nested');
  try {
    return await work();
  } catch (error) {
    await run('ROLLBACK TO nested');
    throw error;
  }
}
