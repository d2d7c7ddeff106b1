// Planning an INSERT costs PostgreSQL as much as running it, so ours are prepared. That is safe only on a connection
// with a backend of its own: behind a pooler, the next transaction may run where the statement does not exist.

import { randomBytes } from 'node:crypto';
import type { PgClient } from './pg';
import { BeginAndInsert, type Inserted, type Named } from './pg-begin';

/** An app with a schema for each tenant must not fill its backends' memory. */
const MAX_STATEMENTS = 32;
const PROBE = ' RETURNING pg_backend_pid()';

class Statements {
  /** A pooler makes up the process id that it gives at login. Unknown until a first INSERT has returned the real one. */
  private direct: boolean | undefined;
  private readonly statements = new Map<string, Named>();

  constructor(client: PgClient) {
    client.connection?.on('commandComplete', ({ text }: { text?: string }) => {
      if (text === 'DISCARD ALL' || text?.startsWith('DEALLOCATE')) this.statements.clear();
    });
  }

  /** Runs an INSERT of one row that returns nothing. */
  async insert(client: PgClient, text: string, values: string[]): Promise<void> {
    if (this.direct !== undefined) {
      await client.query({ name: this.statementOf(text).name, text, values });
      return;
    }
    const { rows } = await client.query({ text: text + PROBE, values, rowMode: 'array' });
    this.direct = Number(rows[0]?.[0]) === client.processID;
  }

  /** Runs BEGIN and an INSERT, and resolves to how many rows that wrote. */
  async beginWith(client: PgClient, text: string, values: string[]): Promise<number> {
    // pg-native, and pg in its pipeline mode, take no queries of our own making.
    if (!client.connection || client.pipeline) {
      await client.query('BEGIN');
      return (await client.query(text, values)).rowCount ?? 0;
    }
    const statement = this.statementOf(text);
    const { rows, returned } = await new Promise<Inserted>((resolve, reject) => {
      const done = (error: Error | null, result?: Inserted) => (result ? resolve(result) : reject(error));
      client.query(new BeginAndInsert(this.direct === undefined ? text + PROBE : text, values, statement, done));
    });
    statement.prepared = statement.name !== '';
    if (returned) this.direct = Number(returned) === client.processID;
    return rows;
  }

  private statementOf(text: string): Named {
    if (this.direct && !this.statements.has(text) && this.statements.size < MAX_STATEMENTS) {
      this.statements.set(text, { name: `outbox_${randomBytes(8).toString('hex')}`, prepared: false });
    }
    return this.statements.get(text) ?? { name: '', prepared: false };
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
