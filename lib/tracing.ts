// OpenTelemetry, without depending on it. An SDK registers itself under a global symbol, which is how the copies of
// @opentelemetry/api in one process find it too. Where none has, all of this does nothing.

import type { EventHeaders } from './event';
import type { Message } from './message';

interface Context {
  setValue(key: symbol, value: unknown): Context;
  deleteValue(key: symbol): Context;
}

interface Span {
  setAttribute(name: string, value: string): unknown;
  setStatus(status: { code: number; message: string }): unknown;
  end(): void;
}

interface Registry {
  context?: { active(): Context; with<T>(context: Context, run: () => T): T };
  propagation?: {
    inject(context: Context, carrier: EventHeaders, setter: typeof SETTER): void;
    extract(context: Context, carrier: EventHeaders, getter: typeof GETTER): Context;
  };
  trace?: { getTracer(name: string): { startSpan(name: string, options: object, parent: Context): Span } };
}

const REGISTRY = Symbol.for('opentelemetry.js.api.1');
const SPAN = Symbol.for('OpenTelemetry Context Key SPAN');
const BAGGAGE = Symbol.for('OpenTelemetry Baggage Key');
const KIND_CONSUMER = 4;
const STATUS_ERROR = 2;

const SETTER = {
  set(headers: EventHeaders, name: string, value: string) {
    headers[name] = value;
  },
};
const GETTER = {
  keys: (headers: EventHeaders) => Object.keys(headers),
  get: (headers: EventHeaders, name: string) => (typeof headers[name] === 'string' ? headers[name] : undefined),
};

const registry = (): Registry | undefined => (globalThis as { [REGISTRY]?: Registry })[REGISTRY];

/** The active trace, in the headers that the app's propagator uses: by default `traceparent` and its companions. */
export function traceHeaders(): EventHeaders | undefined {
  const otel = registry();
  if (!otel?.context || !otel.propagation) return undefined;
  const headers: EventHeaders = {};
  otel.propagation.inject(otel.context.active(), headers, SETTER);
  return Object.keys(headers).length > 0 ? headers : undefined;
}

function contextOf(headers: EventHeaders, manager: NonNullable<Registry['context']>): Context {
  // A call from the addon can inherit the context in which its relay or consumer was made.
  const empty = manager.active().deleteValue(SPAN).deleteValue(BAGGAGE);
  return registry()?.propagation?.extract(empty, headers, GETTER) ?? empty;
}

/** Runs `work` in the trace that the headers carry. */
export function inTraceOf<T>(headers: EventHeaders | undefined, work: () => T): T {
  const manager = registry()?.context;
  return manager ? manager.with(contextOf(headers ?? {}, manager), work) : work();
}

export interface ConsumerSpan {
  run<T>(work: () => T): T;
  end(outcome: string, error: string | undefined): void;
}

export function startConsumerSpan(from: { type: string; name: string }, message: Message): ConsumerSpan | undefined {
  const { context, trace } = registry() ?? {};
  if (!context || !trace) return undefined;
  const destination = from.type === 'kafka' ? message.destination : from.name;
  const attributes = {
    'messaging.system': from.type,
    'messaging.operation.name': 'process',
    'messaging.operation.type': 'process',
    'messaging.destination.name': destination,
    'messaging.consumer.group.name': from.type === 'kafka' ? from.name : undefined,
    'messaging.message.id': message.id,
    'messaging.message.conversation_id': message.correlationId,
    'outbox.type': message.type,
    'outbox.attempt': message.attempt,
  };
  const parent = contextOf(message.headers, context);
  const tracer = trace.getTracer('pg-outbox-relay');
  const span = tracer.startSpan(`process ${destination}`, { kind: KIND_CONSUMER, attributes }, parent);
  return {
    run: (work) => context.with(parent.setValue(SPAN, span), work),
    end(outcome, error) {
      span.setAttribute('outbox.outcome', outcome);
      if (error !== undefined) span.setStatus({ code: STATUS_ERROR, message: error });
      span.end();
    },
  };
}
