import { fork } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import pg from 'pg';
import { createOutbox } from 'pg-outbox-relay';

// So that no service outlives a driver that is itself killed.
const FOLLOW_DRIVER = 'data:text/javascript,process.once("disconnect",()=>process.exit(1)).channel.unref()';

/** One service's process and database. */
export class Service {
  /** The first line that it printed, which says that it is ready. */
  greeting = '';
  kills = 0;
  /** @type {{ child: import('node:child_process').ChildProcess, exited: Promise<unknown> } | undefined} */
  #running;

  /**
   * @param {{ name: string, table: string, event: string }} role
   * @param {{ serverUrl: string, exchange: string, fail(error: Error): void }} chain
   */
  constructor(role, chain) {
    this.role = role;
    this.chain = chain;
    this.database = `${chain.exchange}_${role.name}`;
    this.url = Object.assign(new URL(chain.serverUrl), { pathname: this.database }).href;
    this.pool = new pg.Pool({ connectionString: this.url, max: 1 }).on('error', () => {});
    this.outbox = createOutbox({ pool: this.pool });
  }

  async start() {
    const child = fork(new URL(`../${this.role.name}.mjs`, import.meta.url), {
      execArgv: ['--import', FOLLOW_DRIVER],
      env: { ...process.env, DATABASE_URL: this.url, EXCHANGE: this.chain.exchange, PORT: '0' },
      stdio: ['ignore', 'pipe', 'inherit', 'ipc'],
    });
    const exited = once(child, 'exit').then(([code, signal]) => {
      if (!child.killed || code) this.chain.fail(new Error(`${this.role.name} ended with ${signal ?? code}`));
    });
    this.#running = { child, exited };
    const input = /** @type {import('node:stream').Readable} */ (child.stdout);
    [this.greeting] = await once(createInterface({ input }), 'line');
  }

  /** @param {NodeJS.Signals} signal */
  async end(signal) {
    this.#running?.child.kill(signal);
    await this.#running?.exited;
  }

  async crash() {
    await this.end('SIGKILL');
    this.kills += 1;
    await this.start();
  }

  /**
   * Counts what is wrong in its database, once the orders 1 to `orders` should have passed through.
   * @param {number} orders
   * @returns {Promise<{ effects: number, lost: number, repeated: number, phantom: number, stuck: number }>}
   */
  async audit(orders) {
    const { rows } = await this.pool.query(
      `SELECT coalesce(sum(copies), 0)::int AS effects, count(*) FILTER (WHERE copies IS NULL)::int AS lost,
         count(*) FILTER (WHERE copies > 1)::int AS repeated, count(*) FILTER (WHERE n IS NULL)::int AS phantom
       FROM generate_series(1, $1) AS n
       FULL JOIN (SELECT order_id, count(*) AS copies FROM ${this.role.table} GROUP BY 1) AS seen ON order_id = n::text`,
      [orders],
    );
    const { pending, dead, inbox } = await this.outbox.status();
    return { ...rows[0], stuck: pending + dead + inbox.dead + inbox.retrying + inbox.waiting };
  }

  async close() {
    await this.end('SIGKILL');
    await this.outbox.close();
    await this.pool.end();
  }
}
