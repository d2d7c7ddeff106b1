/** Your event types and their payloads, such as `{ OrderCreated: { total: number } }`. */
export type EventMap = object;

/** The default {@link EventMap}: any type, with any payload. */
// biome-ignore lint/suspicious/noExplicitAny: without a map, handlers read payloads as freely as JSON.parse allows.
export type AnyEvents = Record<string, any>;

/** Metadata that travels beside the payload: up to 64 KiB in all. */
export type EventHeaders = Record<string, string | number | boolean>;

/** The fields of a new event, apart from its type and payload. */
export interface EventFields {
  /** The kind of thing that the event is about, such as `'Order'`. */
  aggregateType: string;
  /** Which one. Events with the same `aggregateType` and `aggregateId` are delivered in order. */
  aggregateId: string | number | bigint;
  /** A UUID. By default a new UUIDv7. */
  id?: string;
  /** Sent as message headers. Entries that are `undefined` are left out. */
  headers?: Partial<EventHeaders>;
  /** Ties the event to the request or message that caused it. */
  correlationId?: string;
  /** The routing key or topic, in place of the sink's. */
  destination?: string;
  /** Holds the event back until then, when it joins the end of its aggregate's order. */
  deliverAt?: Date | string;
}

/** An event's body: a value (a `Buffer` is sent as bytes), or text that is already JSON. */
export type EventBody<Payload> =
  { payload: Payload; payloadJson?: undefined } | { payloadJson: string; payload?: undefined };

/** An event to enqueue. */
export type NewEvent<Events extends EventMap = AnyEvents> = {
  [Type in keyof Events & string]: EventFields & { type: Type } & EventBody<Events[Type]>;
}[keyof Events & string];

/** The fields of a stored event, apart from its type and payload. */
export interface EventEnvelope {
  /** The same on every delivery, so that receivers can tell duplicates. */
  id: string;
  aggregateType: string;
  aggregateId: string;
  /** The payload as JSON text, with every digit of its numbers; `undefined` for bytes. */
  payloadJson: string | undefined;
  headers: EventHeaders;
  correlationId: string | undefined;
  destination: string | undefined;
  /** When the transaction that enqueued it began. */
  createdAt: Date;
}

/** An event that was enqueued. */
export type OutboxEvent<Events extends EventMap = AnyEvents> = {
  [Type in keyof Events & string]: EventEnvelope & { type: Type; payload: Events[Type] };
}[keyof Events & string];

/** An event as the addon writes it. */
export interface WireEvent {
  id: string;
  aggregateType: string;
  aggregateId: string;
  type: string;
  json?: string;
  base64?: string;
  headers?: EventHeaders;
  correlationId?: string;
  destination?: string;
  createdAt: number;
}

export function fromWire(wire: WireEvent): OutboxEvent {
  return {
    id: wire.id,
    aggregateType: wire.aggregateType,
    aggregateId: wire.aggregateId,
    type: wire.type,
    payload: wire.json === undefined ? Buffer.from(wire.base64 ?? '', 'base64') : JSON.parse(wire.json),
    payloadJson: wire.json,
    headers: wire.headers ?? {},
    correlationId: wire.correlationId,
    destination: wire.destination,
    createdAt: new Date(wire.createdAt),
  };
}
