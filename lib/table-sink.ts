import { OutboxError } from './errors';
import { lazy } from './lazy';
import { parse } from './shape';

const spelt = (sink: unknown) => JSON.stringify(parse(lazy.sink, sink, 'options.sink'));

/** Where a sink's events end up and in what form, whoever logs in and however. */
function destination(given: unknown): string {
  const sink = parse(lazy.sink, given, 'options.sink');
  if (sink.type === 'kafka') return `${sink.settings['bootstrap.servers']?.split(',').sort()}`;
  if (sink.type !== 'rabbitmq') return sink.type;
  return `${sink.format} ${sink.nodes.map(({ host, port, vhost }) => `${host}:${port}/${vhost}`).sort()}`;
}

/** One table has one sink: a consumer with none of its own takes the relay's, and no later relay may contradict it. */
export class TableSink {
  private declared: unknown;
  private readonly assumed = new Map<object, unknown>();
  private readonly sending = new Set<object>();

  /** That of the last relay that was made, or the last consumer that was given one. */
  get current(): unknown {
    return this.declared;
  }

  declare(sink: unknown): void {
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

  /** Consumers that only receive may assume different sinks. Those that send may not, since each relays all events. */
  use(consumer: object): void {
    if (this.sending.has(consumer) || !this.assumed.has(consumer)) return;
    const [other = consumer] = this.sending;
    if (destination(this.assumed.get(other)) !== destination(this.assumed.get(consumer))) {
      throw new OutboxError(
        'INVALID_OPTION',
        "Another consumer sends this table's events to another broker, or in another format. " +
          'Give both the same sink, or a table each.',
      );
    }
    this.sending.add(consumer);
  }

  release(consumer: object): void {
    this.sending.delete(consumer);
    this.assumed.delete(consumer);
  }
}
