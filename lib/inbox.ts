import { adapt } from './adapters';
import { type TransactionHandle, write } from './adapters/transaction';
import type { Page } from './admin/filters';
import {
  actionOptions,
  type Letter,
  type LetterFilter,
  letterFromWire,
  listOptions,
  type WireLetter,
} from './admin/letters';
import { claimStatement, keyPart, keyText } from './claim';
import { announceCommit } from './commits';
import type { OutboxError } from './errors';
import type { AnyEvents, EventMap } from './event';
import type { Owner } from './owner';
import { object, parse } from './shape';
import { explainWriteError } from './sql-errors';
import { report } from './warnings';

/** What {@link Inbox.claim} records. The same id in another queue is another key. */
export interface Claim {
  messageId: string | number | bigint;
  /** Whoever handles it: a queue, a consumer group or an endpoint. */
  queue: string;
}

const PURGE_INTERVAL_MS = 60_000;

export const claim = object({ messageId: keyText, queue: keyText });

/** The receiving side's records: which messages have been handled, and the dead letters. It is `outbox.inbox`. */
export class Inbox<Events extends EventMap = AnyEvents> {
  readonly #owner: Owner;
  #purgeAt = 0;

  /** @internal */
  constructor(owner: Owner) {
    this.#owner = owner;
  }

  /**
   * Records a message in the transaction that `client` has open, and resolves to whether it is new. Do the message's
   * work in that same transaction, and only if it is. A second copy waits here until the first one's transaction ends.
   */
  async claim(client: TransactionHandle, message: Claim): Promise<boolean> {
    const [transaction, { table }] = [adapt(client), this.#owner];
    const { queue, messageId } = parse(claim, message, 'message');
    const statement = claimStatement(table, { queue: keyPart(queue), messageId: keyPart(messageId) });
    const written = await write(transaction, statement).catch((error) => {
      throw explainWriteError(error, table.companion('_inbox'));
    });
    this.#purgeNowAndThen();
    return written > 0;
  }

  /** Finds stored messages, in the order in which they were stored. A page ends early at 32 MiB. */
  async list(options: LetterFilter & { limit?: number; after?: string } = {}): Promise<Letter<Events>[]> {
    return (await this.page(options, { bodies: true })).entries;
  }

  /** @internal */
  async page(options: unknown, { bodies }: { bodies: boolean }): Promise<Page<Letter<Events>>> {
    const request = { ...parse(listOptions, options, 'filter'), bodies };
    const { entries, more } = await this.#owner.call<Page<WireLetter>>('listLetters', request);
    return { entries: entries.map(letterFromWire) as Letter<Events>[], more };
  }

  /** Has a running consumer handle dead letters again, and then those behind them. Needs an `id` or a `state`. */
  retry(options: LetterFilter & { dryRun?: boolean }): Promise<number> {
    return this.#act('retryLetters', options);
  }

  /** Deletes stored messages for good, and lets their aggregates go on. Needs an `id` or a `state`. */
  discard(options: LetterFilter & { dryRun?: boolean }): Promise<number> {
    return this.#act('discardLetters', options);
  }

  async #act(operation: string, options: unknown): Promise<number> {
    const count = await this.#owner.call<number>(operation, parse(actionOptions, options ?? {}, 'filter'));
    announceCommit(this.#owner.table, true);
    return count;
  }

  /** Whoever claims also purges, on connections of the outbox's own, so that no relay has to run for it. */
  #purgeNowAndThen(): void {
    if (Date.now() < this.#purgeAt) return;
    this.#purgeAt = Date.now() + PURGE_INTERVAL_MS;
    this.#owner.call<boolean>('purgeInbox').then(
      (more) => {
        if (more) this.#purgeAt = 0;
      },
      (error: OutboxError) => {
        error.message = `Old inbox records could not be purged. ${error.message}`;
        if (error.code !== 'CLOSED') report(error, [], this.#owner.logger);
      },
    );
  }
}
