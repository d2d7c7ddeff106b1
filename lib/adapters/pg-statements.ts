// Planning an INSERT costs PostgreSQL as much as running it, so ours are prepared. That is safe only on a connection
// with a backend of its own: behind a pooler, the next transaction may run where the statement does not exist.

import { randomBytes } from 'node:crypto';
import type { QueryResult } from 'pg';
import type { PgClient } from './pg';

/** An app with a schema for each tenant must not fill its backends' memory. */
const MAX_STATEMENTS = 32;

class Statements {
  /** A pooler makes up the process id that it gives at login. Unknown until a first INSERT has returned the real one. */
  private direct: boolean | undefined;
  private readonly names = new Map<string, string>();
  private prepared = 0;

  constructor(client: PgClient) {
    client.connection?.on('commandComplete', ({ text }: { text?: string }) => {
      if (text === 'DISCARD ALL' || text === 'DEALLOCATE ALL') this.prepared = 0;
      // Which one a single DEALLOCATE removed is not said, so ours may be gone, or may still take memory.
      if (text === 'DISCARD ALL' || text?.startsWith('DEALLOCATE')) this.names.clear();
    });
  }

  /** Runs an INSERT of one row that returns nothing. */
  async insert(client: PgClient, text: string, values: string[]): Promise<void> {
    if (this.direct !== undefined) {
      await client.query({ name: this.nameOf(text), text, values });
      return;
    }
    const { rows } = await client.query({ text: `${text} RETURNING pg_backend_pid()`, values, rowMode: 'array' });
    this.direct = Number(rows[0]?.[0]) === client.processID;
  }

  /**
   * Runs BEGIN and an INSERT in one round trip, and resolves to how many rows that wrote. It is one script, which a
   * wrapper around `query` cannot take apart: tracers turn a query object of our own into a plain one.
   */
  async beginWith(client: PgClient, text: string, values: string[]): Promise<number> {
    const literals = values.map((value) => `E'${value.replace(/['\\]/g, '$&$&')}'`);
    const known = this.names.has(text);
    const name = this.nameOf(text);
    if (name && !known) {
      await client.query(`PREPARE ${name} AS ${text}`).catch((error) => {
        this.names.delete(text);
        this.prepared -= 1;
        throw error;
      });
    }
    const insert = name
      ? `EXECUTE ${name} (${literals})`
      : `${text.replace(/"[^"]*"|\$(\d)/g, (quoted, place) => literals[place - 1] ?? quoted)} RETURNING pg_backend_pid()`;
    const [, { rows, rowCount }] = (await client.query(`BEGIN; ${insert}`)) as unknown as [unknown, QueryResult];
    if (rows[0]) this.direct = Number(Object.values(rows[0])[0]) === client.processID;
    return rowCount ?? 0;
  }

  private nameOf(text: string): string | undefined {
    if (this.direct && !this.names.has(text) && this.prepared < MAX_STATEMENTS) {
      this.prepared += 1;
      this.names.set(text, `outbox_${randomBytes(8).toString('hex')}`);
    }
    return this.names.get(text);
  }
}

const all = new WeakMap<object, Statements>();

/** A client without pg's own connection, such as pg-native's, has no process id, and so prepares nothing. */
export function statementsOf(client: PgClient): Statements {
  const key = client.connection ?? client;
  const statements = all.get(key) ?? new Statements(client);
  all.set(key, statements);
  return statements;
}
