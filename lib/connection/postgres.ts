// The addon's connections get the settings of the app's pool. pg itself reads the URL, the PG* variables and the
// options, so that they mean the same on both sides.

import type { Client, ClientConfig, Pool, PoolClient } from 'pg';
import { OutboxError } from '../errors';
import { unreadableSettings } from '../sql-errors';
import { type TlsOptions, type TlsSettings, tlsSettings } from './tls';

interface Parameters {
  host: string;
  port: number;
  user: string;
  database: string;
  password?: string | null | ((parameters: Parameters) => string | undefined | Promise<string | undefined>);
  ssl?: boolean | string | TlsOptions;
  sslnegotiation?: string;
  options?: string;
  application_name?: string;
}

export interface PostgresSettings {
  host: string;
  port: number;
  user: string;
  database: string;
  password?: string;
  options?: string;
  applicationName: string;
  tls?: TlsSettings;
  directTls: boolean;
}

/** What only JavaScript can find out. The addon asks before each new connection. */
export interface Login {
  password?: string;
  /** Settings that the pool's connect hooks make. */
  settings: Record<string, string>;
}

type Hook = (client: PoolClient) => void;
type PgPool = Pool & { Client: new (config: ClientConfig) => Client; options: { onConnect?: Hook } };

/** The pool of an outbox that was given none. pg is loaded here, so that importing this package stays cheap. */
export function openPool(connectionString: string | undefined): Pool {
  const pg: typeof import('pg') = require('pg');
  const pool = new pg.Pool({ connectionString, allowExitOnIdle: true });
  // The pool replaces an idle connection that broke, but an unheard 'error' would end the process.
  return pool.on('error', () => {});
}

export function postgresSettings(pool: Pool): { settings: PostgresSettings; login?: () => Promise<Login> } {
  const parameters = readParameters(pool as PgPool);
  const { host, port, user, database, password, ssl, options, application_name: app } = parameters;
  const settings = {
    host,
    port,
    user,
    database,
    options,
    password: typeof password === 'string' ? password : undefined,
    applicationName: app ? `pg-outbox-relay (${app})` : 'pg-outbox-relay',
    tls: ssl ? tlsSettings(typeof ssl === 'object' ? ssl : {}, host) : undefined,
    directTls: parameters.sslnegotiation === 'direct',
  };
  if (typeof user !== 'string' || !(port > 0 && port < 65536)) {
    throw new OutboxError('INVALID_OPTION', 'The database settings need a user and a valid port. Check DATABASE_URL.');
  }
  // Without a callback, reconnecting does not depend on the event loop.
  if (settings.password !== undefined && !hasHooks(pool as PgPool)) return { settings };

  let session: Login['settings'] | undefined;
  const login = async () => {
    session ??= hasHooks(pool as PgPool) ? await sessionSettings(pool as PgPool) : {};
    return { password: await currentPassword(parameters), settings: session };
  };
  return { settings, login };
}

function readParameters(pool: PgPool): Parameters {
  if (pool.options.stream) {
    const advice = 'Give createOutbox a connectionString that reaches the database, or its proxy, by TCP or a socket.';
    throw new OutboxError('INVALID_OPTION', `The relay's own connections cannot use the pool's stream. ${advice}`);
  }
  try {
    return (new pool.Client(pool.options) as Client & { connectionParameters: Parameters }).connectionParameters;
  } catch (error) {
    throw unreadableSettings(error);
  }
}

async function currentPassword(parameters: Parameters): Promise<string | undefined> {
  const { password } = parameters;
  if (typeof password === 'function') return password(parameters);
  if (typeof password === 'string') return password;
  const readPasswordFile: (parameters: Parameters, done: (password?: string) => void) => void = require('pgpass');
  return new Promise((resolve) => readPasswordFile(parameters, resolve));
}

function hasHooks(pool: PgPool): boolean {
  return pool.listenerCount('connect') > 0 || pool.options.onConnect !== undefined;
}

/**
 * Apps often set `search_path` or a role in a connect hook. The hooks run once more on a pool of one, since the
 * app's own pool may have no connection to spare.
 */
async function sessionSettings(pool: PgPool): Promise<Login['settings']> {
  const twin = new (pool.constructor as typeof Pool)({
    ...pool.options,
    password: pool.options.password,
    connectionTimeoutMillis: 5000,
    query_timeout: 5000,
  });
  twin.on('error', () => {});
  for (const hook of pool.listeners('connect')) twin.on('connect', hook as Hook);
  try {
    const sql = "SELECT current_setting('search_path') AS search_path, current_setting('role') AS role";
    return (await twin.query(sql)).rows[0];
  } finally {
    await twin.end();
  }
}
