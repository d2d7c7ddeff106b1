// For tests of a table that is streamed from the WAL. Events are named as in scripted.mjs, and the name is the id.

import { after, describe } from 'node:test';
import { emptyDatabase, openOutbox } from '../support/fixture.mjs';
import { startPostgres } from '../support/servers/postgres.mjs';
import { until } from '../support/until.mjs';

/** The oldest and the newest that can be installed. */
export const VERSIONS = [14, 18];

export const TABLE = `CREATE TABLE events (
  id text PRIMARY KEY, aggregatetype text NOT NULL, aggregateid text NOT NULL, type text NOT NULL, payload jsonb)`;
export const SOURCE = { type: 'wal', table: 'events', columns: 'debezium' };

/** Starts a server that lasts as long as the file. */
export async function serverOf(version, { settings, ...options } = {}) {
  const server = await startPostgres({
    ...options,
    version: String(version),
    settings: { fsync: 'off', max_connections: 300, ...settings },
  });
  after(() => server.stop());
  return { ...server, version };
}

/** Declares `suite(server)` for each version. The versions run side by side, and `concurrency` tests in each. */
export async function onEachVersion({ concurrency = 4, ...options }, suite) {
  const servers = await Promise.all(VERSIONS.map((version) => serverOf(version, options)));
  describe('PostgreSQL', { concurrency: true }, () => {
    for (const server of servers) describe(String(server.version), { concurrency }, () => suite(server));
  });
}

/** The statement that inserts the named events, in order. */
export function insertion(...names) {
  return `INSERT INTO events (id, aggregatetype, aggregateid, type, payload)
    SELECT name, 'Order', split_part(name, ':', 1), 'OrderChanged', jsonb_build_object('n', split_part(name, ':', 2)::int)
    FROM unnest('{${names.flat()}}'::text[]) AS name`;
}

/** The SQL that an error's message asks for. */
export const statementIn = ({ message }) => /(?:run|create it): (.+?;)/i.exec(message)[1];

/** A database with `schema` in it, and relays that stream `source` and whose warnings go to `heard`. */
export async function streamedTable(t, server, { schema = TABLE, source: given } = {}) {
  const database = await emptyDatabase(t, server.url);
  const { sql, pool } = database;
  await sql(schema);
  const { outbox } = openOutbox(t, { pool });
  const source = { ...SOURCE, ...given };
  const heard = [];

  /** `via` is a URL to connect by, in place of the pool's. */
  function relay(sink, { via, source: changes, ...options } = {}) {
    const owner = via ? openOutbox(t, { connectionString: via }).outbox : outbox;
    const made = owner.relay({ source: { ...source, ...changes }, sink, ...options });
    return made.on('warning', (warning) => heard.push(warning));
  }
  const slots = () => sql('SELECT * FROM pg_replication_slots WHERE database = current_database()');
  const position = async () => (await sql('SELECT pg_current_wal_flush_lsn() AS at'))[0].at;
  async function hasPassed(at, column = 'confirmed_flush_lsn') {
    const passed = `SELECT FROM pg_replication_slots WHERE database = current_database() AND ${column} >= $1`;
    return (await sql(passed, [at])).length > 0;
  }
  const released = () => until(async () => (await slots()).every(({ active }) => !active), 'the slot to be let go');

  return {
    ...database,
    outbox,
    source,
    heard,
    relay,
    slots,
    position,
    hasPassed,
    released,
    write: (...names) => sql(insertion(...names)),
    async start(sink, options) {
      const started = relay(sink, options);
      await started.start();
      return started;
    },
    /** Makes the publication and the slot, and leaves no relay running. */
    async prepare(options) {
      const first = relay({ type: 'handler', publish() {} }, options);
      await first.start();
      await first.stop();
      await released();
    },
    publication: async () => (await sql('SELECT pubname FROM pg_publication'))[0].pubname,
    warned: (code) => until(() => heard.find((warning) => warning.code === code), `a warning of ${code}`),
    /** Waits until the slot has passed all that has committed by now. */
    async caughtUp() {
      const at = await position();
      await until(() => hasPassed(at), 'the slot to catch up');
    },
  };
}

/** Resolves to the first error or warning of a new relay, or to nothing if it gets through its backlog without one. */
export async function complaintOf({ relay, heard }, sink, options) {
  const before = heard.length;
  const started = relay(sink, options);
  const failure = await started
    .start()
    .then(() => started.drain())
    .then(
      () => undefined,
      (error) => error,
    );
  await started.stop();
  return failure ?? heard[before];
}
