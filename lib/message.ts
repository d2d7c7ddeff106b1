import { type AnyEvents, type EventEnvelope, type EventMap, fromWire, type WireEvent } from './event';

/** The fields of a received message, apart from its type and payload. */
export interface MessageEnvelope extends Omit<EventEnvelope, 'createdAt'> {
  /** Empty if the producer gave none, and then the message is in no order. */
  aggregateId: string;
  /** The routing key or topic that it came by. */
  destination: string | undefined;
  /** The producer's timestamp, or else the time of arrival. */
  createdAt: Date;
  /** From Kafka: `partition:offset`. */
  position: string | undefined;
  /** 1 on the first try. */
  attempt: number;
}

/** A received message. A body that is not JSON is a `Buffer`; without a type, its routing key or topic is its type. */
export type Message<Events extends EventMap = AnyEvents> = {
  [Type in keyof Events & string]: MessageEnvelope & { type: Type; payload: Events[Type] };
}[keyof Events & string];

export interface WireMessage {
  event: WireEvent;
  position: string | null;
}

export function messageFromWire({ event, position }: WireMessage, attempt: number): Message {
  return Object.assign(fromWire(event), { position: position ?? undefined, attempt });
}
