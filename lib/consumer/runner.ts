// Runs the addon's calls, so many at a time. The addon sends up to as many again in advance, each for an aggregate of
// its own, so that a finished handler is followed at once, and answers can wait for company.

import { type Answer, type Call, Handling, type Setup } from './handling';

/** The longest that an answer waits, while there is enough other work. */
const GATHER_MS = 2;

export type Ticketed = Call & { ticket: number };
/** `null` says that the handler was not started. */
type Reply = [ticket: number, answer: Answer | null];

export class Runner {
  private readonly running = new Set<Handling>();
  private readonly waiting: Ticketed[] = [];
  private readonly replies: Reply[] = [];
  private accepting = false;
  private soon: NodeJS.Immediate | undefined;
  private later: NodeJS.Timeout | undefined;

  constructor(
    private readonly setup: Setup,
    private readonly concurrency: number,
    private readonly answer: (replies: Reply[]) => void,
  ) {}

  /** While it is not accepting, calls that have not begun are handed back. */
  accept(accepting: boolean): void {
    this.accepting = accepting;
    this.advance();
  }

  push(calls: Ticketed[]): void {
    for (const call of calls) this.waiting.push(call);
    this.advance();
  }

  abandonAll(why: string): void {
    for (const handling of this.running) handling.abandon(why);
  }

  private advance(): void {
    if (!this.accepting) for (const { ticket } of this.waiting.splice(0)) this.replies.push([ticket, null]);
    while (this.running.size < this.concurrency && this.waiting.length > 0) this.run(this.waiting.shift() as Ticketed);
    if (this.replies.length === 0) return;
    if (this.waiting.length * 4 <= this.concurrency) this.soon ??= setImmediate(this.flush);
    else this.later ??= setTimeout(this.flush, GATHER_MS);
  }

  private run(call: Ticketed): void {
    const handling = new Handling(this.setup, call);
    this.running.add(handling);
    void handling.answer.then((answer) => {
      this.running.delete(handling);
      this.replies.push([call.ticket, answer]);
      this.advance();
    });
  }

  private readonly flush = () => {
    clearImmediate(this.soon);
    clearTimeout(this.later);
    this.soon = this.later = undefined;
    this.answer(this.replies.splice(0));
  };
}
