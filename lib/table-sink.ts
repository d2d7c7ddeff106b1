import { OutboxError } from './errors';
import { lazy } from './lazy';
import { parse } from './shape';

/** One table has one sink: a consumer with none of its own takes the relay's, and no later relay may contradict it. */
export class TableSink {
  private declared: unknown;
  private readonly assumed = new Map<object, unknown>();

  /** That of the last relay that was made, or the last consumer that was given one. */
  get current(): unknown {
    return this.declared;
  }

  declare(sink: unknown): void {
    const spelt = (each: unknown) => JSON.stringify(parse(lazy.sink, each, 'options.sink'));
    if (Array.from(this.assumed.values()).some((assumed) => spelt(assumed) !== spelt(sink))) {
      throw new OutboxError(
        'INVALID_OPTION',
        "A running consumer sends this table's events to another sink. " +
          'Give that consumer the same sink, or start it only after this.',
      );
    }
    this.declared = sink;
  }

  /** Holds the table to the sink that a consumer took, until `release`. */
  assume(consumer: object, sink: unknown): void {
    this.assumed.set(consumer, sink);
  }

  release(consumer: object): void {
    this.assumed.delete(consumer);
  }
}
