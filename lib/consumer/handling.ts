// One run of a consumer's handler: claim the message, call the handler and commit, all in one transaction.

import type { Pool } from 'pg';
import { claimText, type InboxKey, keyPart, keyText } from '../claim';
import type { Cause } from '../enqueue/cause';
import { type ErrorCode, handlerFailure, isPermanent } from '../errors';
import type { AnyEvents } from '../event';
import { LazySignal } from '../lazy-signal';
import { messageFromWire, type WireMessage } from '../message';
import { optional, parse } from '../shape';
import type { Table } from '../table';
import { type ConsumerSpan, startConsumerSpan } from '../tracing';
import { PoolTransaction, type Transaction } from '../transaction';
import type { ConsumerOptions, Work } from './options';
import { OrmTransaction } from './orm-transaction';

export type Call = WireMessage & { attempt: number };

export type Answer =
  | { outcome: 'handled'; outgoing?: InboxKey }
  | { outcome: 'duplicate'; outgoing: InboxKey }
  | { outcome: 'failed'; error: string; permanent: boolean; messageId?: string }
  | { outcome: 'missingId' }
  | { outcome: 'outage'; code: ErrorCode; error: string; inHandler: boolean };

export interface Setup extends Pick<ConsumerOptions<AnyEvents, object>, 'handler' | 'messageId'> {
  transaction: ((work: Work) => unknown) | undefined;
  from: { type: 'rabbitmq' | 'kafka'; name: string };
  pool: Pool;
  table: Table;
  timeoutMs: number;
  sql: ReturnType<typeof handlingSql>;
  /** The inbox's queue for a message. */
  queueOf(destination: string | undefined): string;
  /** Throws if the consumer has ever had events to send, and they cannot go where they should. */
  checkSink(sends: boolean): void;
}

/** What stops a claim though the database is there, and the code that it is reported under. */
const SET_UP_FAULTS = new Map<ErrorCode, ErrorCode>([
  ['INVALID_OPTION', 'INVALID_OPTION'],
  ['NOT_IN_TRANSACTION', 'INVALID_OPTION'],
  ['PERMISSION_DENIED', 'PERMISSION_DENIED'],
  ['SCHEMA_MISSING', 'SCHEMA_MISSING'],
  ['DATABASE_REFUSED', 'DATABASE_REFUSED'],
  ['DATABASE_ERROR', 'DATABASE_ERROR'],
]);

const foundId = optional((value, path) => (value === '' ? undefined : keyText(value, path)));

export class Handling {
  /** Resolves exactly once, and never rejects. */
  readonly answer: Promise<Answer>;
  private resolve!: (answer: Answer) => void;
  private readonly signal = new LazySignal();
  private readonly transaction: PoolTransaction | OrmTransaction;
  private readonly timer: NodeJS.Timeout;
  private span: ConsumerSpan | undefined;
  private abandoned = false;
  private messageId: string | undefined;
  /** While the user's code is not to blame, a failure costs no attempt. */
  private stage: 'identifying' | 'claiming' | 'handling' = 'identifying';

  constructor(
    private readonly setup: Setup,
    call: Call,
  ) {
    const { pool, table, transaction } = setup;
    this.transaction = transaction ? new OrmTransaction(pool, table, transaction) : new PoolTransaction(pool, table);
    this.timer = setTimeout(() => this.abandon(`it timed out after ${setup.timeoutMs} ms`), setup.timeoutMs);
    this.answer = new Promise<Answer>((resolve) => {
      this.resolve = resolve;
    }).then((answer) => {
      clearTimeout(this.timer);
      this.span?.end(answer.outcome, 'error' in answer ? answer.error : undefined);
      return answer;
    });
    this.run(call).then(this.resolve, (error) => this.resolve(this.failure(error)));
  }

  /** Ends the transaction, so that the handler cannot commit whatever it does next. */
  abandon(why: string): void {
    this.abandoned = true;
    this.resolve(this.failure(this.stage === 'claiming' ? `no connection, or the message is locked: ${why}` : why));
    this.transaction.sever();
    this.signal.abort(why);
  }

  private async run(call: Call): Promise<Answer> {
    const { setup, transaction, signal } = this;
    const message = messageFromWire(call, call.attempt);
    if (setup.messageId)
      message.id = parse(foundId, await setup.messageId(message), 'The result of messageId()') ?? message.id;
    if (message.id === '') return { outcome: 'missingId' };
    this.messageId = message.id.toWellFormed();

    this.stage = 'claiming';
    setup.checkSink(false);
    const key = { queue: setup.queueOf(message.destination), messageId: keyPart(message.id) };
    const cause: Cause = { table: setup.table, key, correlationId: inheritable(message.correlationId) };
    const work = async (context: Transaction<AnyEvents, object>, claimed: number): Promise<Answer> => {
      if (claimed === 0) return { outcome: 'duplicate', outgoing: key };
      // The wait for a connection is not the handler's. An ORM that runs the work again gets no new time.
      if (this.stage === 'claiming' && !this.abandoned) this.timer.refresh();
      this.stage = 'handling';
      await setup.handler(message, signal.contextWith(context));
      if (!cause.enqueued) return { outcome: 'handled' };
      this.stage = 'claiming';
      setup.checkSink(true);
      this.stage = 'handling';
      return { outcome: 'handled', outgoing: key };
    };
    const transact = () =>
      transaction instanceof PoolTransaction
        ? transaction.run(cause, work, { text: setup.sql.claim, values: [key.queue, key.messageId] })
        : transaction.run(setup.sql.setUp, cause, work);

    if (!this.abandoned) this.span = startConsumerSpan(setup.from, message);
    return this.span ? this.span.run(transact) : transact();
  }

  private failure(thrown: unknown): Answer {
    const error = handlerFailure(thrown);
    const inHandler = this.stage === 'handling';
    if (this.stage === 'claiming' || this.transaction.lostConnection) {
      const code = (!inHandler && SET_UP_FAULTS.get(Object(thrown).code)) || 'DATABASE_UNAVAILABLE';
      return { outcome: 'outage', code, error, inHandler };
    }
    return { outcome: 'failed', error, permanent: isPermanent(thrown), messageId: this.messageId };
  }
}

/**
 * Sets the time-outs that free the claim where closing the connection does not: when the process is frozen, and when
 * the handler was given up in the middle of a statement. A shorter statement_timeout of the app's own stays.
 */
export function handlingSql(table: Table, timeoutMs: number): { setUp: string; claim: string } {
  const own = "nullif(date_part('epoch', current_setting('statement_timeout')::interval) * 1000, 0)";
  const timeOuts = `set_config('idle_in_transaction_session_timeout', '${timeoutMs + 5000}', true)
    || set_config('statement_timeout', least(${own}, ${timeoutMs + 100})::text, true) <> ''`;
  return { setUp: `SELECT ${timeOuts}`, claim: claimText(table, timeOuts) };
}

/** One that an event could not carry is not passed on. */
function inheritable(id: string | undefined): string | undefined {
  return id && !id.includes('\0') && Buffer.byteLength(id) <= 255 ? id : undefined;
}
