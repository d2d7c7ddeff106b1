import { handlerFailure, isPermanent } from '../errors';
import { type AnyEvents, type EventMap, fromWire, type OutboxEvent, type WireEvent } from '../event';
import { LazySignal } from '../lazy-signal';
import { callback, integer, object, oneOf, withDefault } from '../shape';
import { inTraceOf } from '../tracing';

/** What a handler gets beside its event. */
export interface PublishContext {
  /** 1 on the first try. */
  readonly attempt: number;
  /** Aborted when the call has timed out, or the relay has stopped waiting for it. */
  readonly signal: AbortSignal;
}

/** Hands each event to your function, for any other broker. */
export interface HandlerSink<Events extends EventMap = AnyEvents> {
  type: 'handler';
  /**
   * Resolve only once the broker has the event for good. If it throws, the event is tried again later, or is dead
   * if the error is a {@link PermanentError}.
   */
  publish(event: OutboxEvent<Events>, context: PublishContext): unknown;
  /** How many calls may be under way at once, each for another aggregate. By default 100. */
  concurrency?: number;
  /** A call that takes longer has failed. By default 30 seconds. */
  timeoutMs?: number;
}

export const handlerSink = object({
  type: oneOf('handler'),
  publish: callback<HandlerSink['publish']>(),
  concurrency: withDefault(integer(1, 100_000), 100),
  timeoutMs: withDefault(integer(1), 30_000),
});

export interface HandlerRequest {
  ticket: number;
  attempt: number;
  event: WireEvent;
}

export interface HandlerResult {
  ticket: number;
  error?: string;
  permanent?: boolean;
}

/** Runs the user's function for each event that the addon sends, and answers exactly once for each. */
export class HandlerRunner {
  private readonly running = new Map<number, { call: LazySignal; timer: NodeJS.Timeout }>();
  private results: HandlerResult[] = [];

  constructor(
    private readonly sink: ReturnType<typeof handlerSink>,
    private readonly answer: (results: HandlerResult[]) => void,
  ) {}

  async run({ ticket, attempt, event }: HandlerRequest): Promise<void> {
    const call = new LazySignal();
    const timer = setTimeout(this.timeOut, this.sink.timeoutMs, ticket).unref();
    this.running.set(ticket, { call, timer });
    try {
      await inTraceOf(event.headers, () => this.sink.publish(fromWire(event), call.contextWith({ attempt })));
      this.finish({ ticket });
    } catch (error) {
      this.finish({ ticket, error: handlerFailure(error), permanent: isPermanent(error) });
    }
  }

  abortAll(): void {
    for (const ticket of this.running.keys()) this.abort(ticket, 'the relay stopped before it finished');
  }

  private readonly timeOut = (ticket: number) => this.abort(ticket, `it timed out after ${this.sink.timeoutMs} ms`);

  private abort(ticket: number, error: string): void {
    const running = this.running.get(ticket);
    this.finish({ ticket, error });
    running?.call.abort(error);
  }

  private finish(result: HandlerResult): void {
    clearTimeout(this.running.get(result.ticket)?.timer);
    if (!this.running.delete(result.ticket)) return;
    // Results that come in one turn of the event loop cross to the addon together.
    if (this.results.push(result) === 1) process.nextTick(() => this.answer(this.results.splice(0)));
  }
}
