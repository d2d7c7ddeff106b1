// Planning an INSERT costs PostgreSQL as much as running it, so ours are prepared. That is safe only on a connection
// with a backend of its own: behind a pooler, the next transaction may run where the statement does not exist.

import { randomBytes } from 'node:crypto';
import type { PgClient } from './pg';
import { Insert, type Inserted, type Named } from './pg-insert';

/** An app with a schema for each tenant must not fill its backends' memory. */
const MAX_STATEMENTS = 32;

class Statements {
  /** A pooler makes up the process id that it gives at login. Unknown until a first INSERT has returned the real one. */
  private direct: boolean | undefined;
  private readonly statements = new Map<string, Named>();

  constructor(client: PgClient) {
    client.connection?.on('commandComplete', ({ text }: { text?: string }) => {
      if (text === 'DISCARD ALL' || text?.startsWith('DEALLOCATE')) this.statements.clear();
    });
  }

  /** Runs an INSERT that returns nothing, after BEGIN if it `begins`. Resolves to how many rows it wrote. */
  async insert(client: PgClient, text: string, values: string[], begins = false): Promise<number> {
    // pg-native, and pg in its pipeline mode, take no queries of our own making.
    if (!client.connection || client.pipeline) {
      if (begins) await client.query('BEGIN');
      return (await client.query(text, values)).rowCount ?? 0;
    }
    const sql = this.direct === undefined ? `${text} RETURNING pg_backend_pid()` : text;
    const { rows, returned } = await new Promise<Inserted>((resolve, reject) => {
      const done = (error: Error | null, result?: Inserted) => (result ? resolve(result) : reject(error));
      // Whatever wraps `query` may answer in pg's place, and does so through a callback that is the last argument.
      Reflect.apply(client.query, client, [new Insert(sql, values, this.statementOf(text), begins), done]);
    });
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

export function statementsOf(client: PgClient): Statements {
  const key = client.connection ?? client;
  const statements = all.get(key) ?? new Statements(client);
  all.set(key, statements);
  return statements;
}
