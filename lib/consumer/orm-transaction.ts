// A handler's transaction that the user's ORM opens and ends.
//
// That the ORM resolves proves nothing: most take the COMMIT of a failed transaction, which is a ROLLBACK, for a
// success. So a message counts as handled only once another connection sees its claim.

import { EventEmitter } from 'node:events';
import type { Pool } from 'pg';
import { adapt } from '../adapters';
import { type Adapter, transactionEnded, write } from '../adapters/transaction';
import { claimedQuery, claimStatement } from '../claim';
import { announceCommit } from '../commits';
import { enqueueInto } from '../enqueue';
import { type Cause, causes } from '../enqueue/cause';
import { OutboxError } from '../errors';
import type { AnyEvents } from '../event';
import { explainSqlError, explainWriteError } from '../sql-errors';
import type { Table } from '../table';
import { bindEnqueue, type Transaction } from '../transaction';
import type { Work } from './options';

type Handle<T> = (transaction: Transaction<AnyEvents, object>, claimed: number) => Promise<T>;

export class OrmTransaction {
  /** Whether the database failed by itself. */
  lostConnection = false;
  private severed = false;
  private interrupt: (() => void) | undefined;

  constructor(
    private readonly pool: Pool,
    private readonly table: Table,
    private readonly transact: (work: Work) => unknown,
  ) {}

  /** Runs `begin`, claims the cause's message, and tells `handle` how many rows that inserted. */
  async run<T>(begin: string, cause: Cause, handle: Handle<T>): Promise<T> {
    if (this.severed) throw transactionEnded();
    // A wrapper that retries calls the work again, and the last run counts.
    let last: { result: T; claimed: number } | { error: unknown } | undefined;
    const work: Work = async (client) => {
      last = undefined;
      try {
        last = await this.runOnce(client, begin, cause, handle);
        return { client };
      } catch (error) {
        last = { error };
        throw error;
      }
    };
    try {
      await this.transact(work);
    } catch (error) {
      // The ORM may have wrapped the handler's error, or replaced it with that of its ROLLBACK.
      throw last && 'error' in last ? last.error : error;
    }

    if (!last) throw new OutboxError('INVALID_OPTION', 'options.transaction must call its argument, and wait for it.');
    if ('error' in last) throw last.error;
    if (last.claimed > 0) await this.confirm(cause);
    if (cause.enqueued) announceCommit(this.table, false);
    return last.result;
  }

  /** Has the ORM roll back now, without waiting for the handler. */
  sever(): void {
    this.severed = true;
    this.interrupt?.();
  }

  private async runOnce<T>(client: object, begin: string, cause: Cause, handle: Handle<T>) {
    if (this.severed) throw transactionEnded();
    const adapter = adapt(client);
    const identity = adapter.identity ?? client;
    let open = true;
    const enqueue = bindEnqueue(client, async (input) => {
      if (!open) throw transactionEnded();
      return enqueueInto(this.table, client, input);
    });
    const interrupted = new Promise<never>((_, reject) => {
      this.interrupt = () => {
        open = false;
        adapter.revoke?.();
        reject(transactionEnded());
      };
    });
    const run = async () => {
      const claimed = await this.claim(adapter, begin, cause);
      if (!open) throw transactionEnded();
      return { claimed, result: await handle({ client, enqueue }, claimed) };
    };

    // Drizzle does not listen to a pg client that it holds, and an unheard 'error' would end the process.
    const connection = identity instanceof EventEmitter ? identity.on('error', this.onError) : undefined;
    causes.set(identity, cause);
    try {
      return await Promise.race([run(), interrupted]);
    } catch (error) {
      // Other branches of the handler may still be running, and must not write after the rollback.
      if (open) adapter.revoke?.();
      throw error;
    } finally {
      open = false;
      this.interrupt = undefined;
      causes.delete(identity);
      if (!this.lostConnection) connection?.off('error', this.onError);
    }
  }

  private async claim(adapter: Adapter, begin: string, { key }: Cause): Promise<number> {
    try {
      await adapter.query(begin, []);
      return await write(adapter, claimStatement(this.table, key));
    } catch (error) {
      throw explainWriteError(error, this.table.companion('_inbox'));
    }
  }

  private async confirm({ key }: Cause): Promise<void> {
    const { rowCount } = await this.pool.query(claimedQuery(this.table, key)).catch((error) => {
      this.lostConnection = true;
      throw explainSqlError(error);
    });
    if (rowCount) return;
    throw new OutboxError(
      'TRANSACTION_ABORTED',
      'The handler resolved, but its transaction did not commit. A statement in it failed and the error was caught, ' +
        "or it was rolled back, or options.transaction does not use the outbox's database.",
    );
  }

  private readonly onError = () => {
    this.lostConnection = true;
  };
}
