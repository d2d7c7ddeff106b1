import type { Pool } from 'pg';
import { OutboxError } from './errors';
import { lazy } from './lazy';
import { addon, immediate, loginCallback, type NativeDatabase, request } from './native';
import type { Table } from './table';
import { TableSink } from './table-sink';
import type { Logger } from './warnings';

interface Stoppable {
  stop(): Promise<void>;
}

/** What an outbox opens on first need and ends in `close`: its pool, the addon's connections, and its relays. */
export class Owner {
  readonly sink = new TableSink();
  private ownPool: Pool | undefined;
  private native: NativeDatabase | undefined;
  private readonly running = new Set<Stoppable>();
  private closing: Promise<void> | undefined;

  constructor(
    readonly table: Table,
    readonly logger: Logger | undefined,
    private readonly source: { pool?: Pool; connectionString?: string },
  ) {}

  checkOpen(): void {
    if (this.closing) throw new OutboxError('CLOSED', 'This outbox has been closed. Create another one.');
  }

  pool(): Pool {
    this.checkOpen();
    if (this.source.pool) return this.source.pool;
    this.ownPool ??= lazy.postgres.openPool(this.source.connectionString ?? process.env.DATABASE_URL);
    return this.ownPool;
  }

  database(): NativeDatabase {
    const pool = this.pool();
    this.native ??= immediate(() => {
      const { settings, login } = lazy.postgres.postgresSettings(pool);
      const config = JSON.stringify({ settings, schema: this.table.schema, table: this.table.name });
      return new (addon().Database)(config, login && loginCallback(login));
    });
    return this.native;
  }

  /** Runs one of the addon's operations on the table. */
  async call<T>(operation: string, input: object = {}): Promise<T> {
    const database = this.database();
    return request((done) => database.call(JSON.stringify({ [operation]: input }), done));
  }

  /** `close` stops the service, unless the function that this returns has been called by then. */
  hold(service: Stoppable): () => void {
    const entry = { stop: () => service.stop() };
    this.running.add(entry);
    return () => this.running.delete(entry);
  }

  close(): Promise<void> {
    this.closing ??= Promise.allSettled(Array.from(this.running, (service) => service.stop())).then(async (stops) => {
      this.native?.close();
      await this.ownPool?.end();
      for (const stop of stops) if (stop.status === 'rejected') throw stop.reason;
    });
    return this.closing;
  }
}
