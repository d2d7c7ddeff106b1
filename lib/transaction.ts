import type { Pool, PoolClient } from 'pg';
import type { PgClient } from './adapters/pg';
import { statementsOf } from './adapters/pg-statements';
import { transactionEnded } from './adapters/transaction';
import { enqueueInto } from './enqueue';
import { type Cause, causes } from './enqueue/cause';
import { OutboxError } from './errors';
import type { AnyEvents, EventMap, NewEvent } from './event';
import { endedByWork, lend } from './lent-client';
import { explainLoginError, explainSqlError, transactionAborted, unreadableSettings } from './sql-errors';
import type { Table } from './table';

/** Writes events in the transaction that it came with. */
export interface Enqueue<Events extends EventMap = AnyEvents> {
  /** Resolves to the event's id. */
  (event: NewEvent<Events>): Promise<string>;
  /** Writes them in one statement, and resolves to their ids in order. */
  (events: readonly NewEvent<Events>[]): Promise<string[]>;
}

/** Makes the `enqueue` of a transaction, which is easily mistaken for the outbox's own. */
export function bindEnqueue(client: object, write: (input: unknown) => Promise<string | string[]>): Enqueue {
  const mistaken = () =>
    new OutboxError(
      'INVALID_EVENT',
      'This enqueue belongs to its transaction and takes no client: call enqueue(event).',
    );
  return ((input: unknown) => (input === client ? Promise.reject(mistaken()) : write(input))) as Enqueue;
}

/** An open transaction. Neither field may be used after it has ended. */
export interface Transaction<Events extends EventMap = AnyEvents, Client = PoolClient> {
  /** For your own statements. It refuses COMMIT and ROLLBACK, and everything once the transaction has ended. */
  client: Client;
  enqueue: Enqueue<Events>;
}

/** One transaction on a client from the pool. */
export class PoolTransaction {
  /** Whether the connection failed by itself. */
  lostConnection = false;
  private client: PoolClient | undefined;
  private severed = false;

  constructor(
    private readonly pool: Pool,
    private readonly table: Table,
  ) {}

  /** `first` is an INSERT that shares a round trip with BEGIN. `work` is told how many rows it wrote. */
  async run<T>(
    cause: Cause | undefined,
    work: (transaction: Transaction, rows: number) => T,
    first?: { text: string; values: string[] },
  ): Promise<Awaited<T>> {
    const client = await connect(this.pool);
    // A pool stops listening to a client that it has lent out, and an unheard 'error' would end the process.
    this.client = client.on('error', this.onError);

    let open = true;
    const lent = lend(client, () => open && !this.severed);
    if (cause) causes.set(lent, cause);
    const enqueue = bindEnqueue(lent, async (input) => {
      if (!open || this.severed) throw transactionEnded();
      return enqueueInto(this.table, lent, input);
    });
    const step = (sql: string) =>
      this.severed ? Promise.reject(transactionEnded()) : client.query(sql).catch(explained);

    try {
      if (!first || this.severed) await step('BEGIN');
      const rows = first && (await statementsOf(client).beginWith(client, first.text, first.values).catch(explained));
      const result = await work({ client: lent, enqueue }, rows ?? 0);
      open = false;
      // It can still be ended through a handle that is not the lent one.
      if (isIdle(client)) throw endedByWork();
      // The COMMIT of a transaction in which a statement failed succeeds, as a ROLLBACK.
      if ((await step('COMMIT')).command !== 'COMMIT') throw transactionAborted();
      return result;
    } catch (error) {
      open = false;
      await step('ROLLBACK').catch(this.onError);
      throw error;
    } finally {
      this.release(this.lostConnection);
    }
  }

  /** Closes the connection, which rolls the transaction back. Nothing can be done on its client afterwards. */
  sever(): void {
    this.severed = true;
    this.release(true);
  }

  private release(destroy: boolean): void {
    const { client } = this;
    this.client = undefined;
    if (!client) return;
    if (!destroy) client.off('error', this.onError);
    client.release(destroy);
  }

  private readonly onError = () => {
    this.lostConnection = true;
  };
}

function connect(pool: Pool): Promise<PoolClient> {
  try {
    return pool.connect().catch((error) => Promise.reject(explainLoginError(error)));
  } catch (error) {
    throw unreadableSettings(error);
  }
}

const isIdle = (client: PgClient) => client.readyForQuery && client.getTransactionStatus?.() === 'I';
const explained = (error: unknown) => Promise.reject(explainSqlError(error));
