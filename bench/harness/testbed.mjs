import os from 'node:os';
import pg from 'pg';
import { startChild } from './child.mjs';
import { loadBroker } from './plugins.mjs';
import { startProfile } from './profile.mjs';
import { startPostgres } from './test-support.mjs';

/** @import { Child } from './child.mjs' */
/** @import { Settings } from './options.mjs' */
/** @import { Broker, Context, Destination } from './plugins.mjs' */

/**
 * @typedef {Awaited<ReturnType<typeof startTestbed>>} Testbed
 * @typedef {Child<typeof import('../processes/application.mjs')>} Application
 *
 * @typedef {object} Trial A new database and an empty destination. All that it starts ends with it.
 * @property {pg.Pool} pool
 * @property {Broker} broker
 * @property {Destination} destination
 * @property {() => ReturnType<typeof startProfile>} profile
 * @property {(name: string) => Child<any>} startChild
 * @property {(contender: string, goal: Context['goal']) => Promise<Application>} startApplication
 */

const DATABASE = 'bench';

/** @param {string} brokerName */
export async function startTestbed(brokerName) {
  const broker = await loadBroker(brokerName);
  const postgres = await startPostgres();
  const brokerServer = await broker.startServer().catch(async (error) => {
    await postgres.stop();
    throw error;
  });
  const admin = new pg.Pool({ connectionString: postgres.url, max: 1 });
  const databaseUrl = Object.assign(new URL(postgres.url), { pathname: DATABASE }).href;

  return {
    async describe() {
      const { rows } = await admin.query(
        "SELECT current_setting('server_version') AS version, current_setting('fsync') AS fsync",
      );
      const memory = `${Math.round(os.totalmem() / 2 ** 30)} GB`;
      return [
        `${os.availableParallelism()} cores of ${os.cpus()[0]?.model}, ${memory}, ${os.type()} ${os.arch()}, shared by all`,
        `Node ${process.versions.node}, PostgreSQL ${rows[0].version} (fsync ${rows[0].fsync}), ${brokerServer.name}`,
      ].join('\n');
    },

    /**
     * @template Result
     * @param {Settings} settings
     * @param {(trial: Trial) => Promise<Result>} measure
     */
    async trial(settings, measure) {
      await admin.query(`CREATE DATABASE ${DATABASE}`);
      const pool = new pg.Pool({ connectionString: databaseUrl });
      const destination = await broker.createDestination(brokerServer.url, settings);
      const { killAll, ...launcher } = createLauncher(databaseUrl, destination, settings);
      const profile = () => startProfile({ database: postgres.pid(), broker: brokerServer.pid() });
      try {
        return await measure({ pool, broker, destination, profile, ...launcher });
      } finally {
        await killAll();
        await Promise.all([pool.end(), destination.remove()]);
        // A database cannot be dropped while one of its replication slots is in use.
        await admin.query(
          'SELECT pg_terminate_backend(active_pid, 5000) FROM pg_replication_slots WHERE active_pid IS NOT NULL',
        );
        await admin.query(`DROP DATABASE ${DATABASE}`);
      }
    },

    async stop() {
      await admin.end();
      await Promise.all([postgres.stop(), brokerServer.stop()]);
    },
  };
}

/**
 * @param {string} databaseUrl
 * @param {Destination} destination
 * @param {Settings} settings
 */
function createLauncher(databaseUrl, { sink }, settings) {
  /** @type {Child<any>[]} */
  const children = [];

  /** @type {Trial['startChild']} */
  function start(name) {
    const child = startChild(name);
    children.push(child);
    return child;
  }

  /** @param {string} url */
  async function delayed(url) {
    if (settings.delayMs === 0) return url;
    /** @type {Child<typeof import('../processes/delay.mjs')>} */
    const proxy = start('delay');
    return proxy.call('listen', url, settings.delayMs);
  }

  return {
    startChild: start,
    /** @type {Trial['startApplication']} */
    async startApplication(contender, goal) {
      /** @type {Application} */
      const application = start('application');
      await application.call('open', contender, {
        databaseUrl: await delayed(databaseUrl),
        sink: { ...sink, url: await delayed(sink.url) },
        settings,
        goal,
      });
      return application;
    },
    killAll: () => Promise.all(children.map((child) => child.kill())),
  };
}
