import pg from 'pg';

/**
 * A pool, and a new schema that `close` drops: on the server at DATABASE_URL, or else on an embedded one.
 * @param {string} schema
 */
export async function openDatabase(schema) {
  const url = process.env.DATABASE_URL;
  const server = url ? { name: 'PostgreSQL at DATABASE_URL', url, stop: async () => {} } : await startEmbedded();
  const pool = new pg.Pool({ connectionString: server.url });
  await pool.query(`CREATE SCHEMA ${schema}`);
  return {
    name: server.name,
    pool,
    async close() {
      await pool.query(`DROP SCHEMA ${schema} CASCADE`);
      await pool.end();
      await server.stop();
    },
  };
}

/** PGlite is PostgreSQL compiled to WebAssembly. Its connections share one backend, a transaction at a time. */
async function startEmbedded() {
  const { PGlite } = await import('@electric-sql/pglite');
  const { PGLiteSocketServer } = await import('@electric-sql/pglite-socket');
  const db = await PGlite.create();
  const server = new PGLiteSocketServer({ db, host: '127.0.0.1', port: 0, maxConnections: 10 });
  await server.start();
  return {
    name: 'embedded, in memory (set DATABASE_URL to use your own)',
    url: `postgres://postgres:unused@${server.getServerConn()}/postgres?sslmode=disable`,
    async stop() {
      await server.stop();
      await db.close();
    },
  };
}
