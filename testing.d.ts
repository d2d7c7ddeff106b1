import { PoolClient } from 'pg';

type TransactionHandle = object;
type EventMap = object;
type AnyEvents = Record<string, any>;
type EventHeaders = Record<string, string | number | boolean>;
interface EventFields {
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
type EventBody<Payload> = {
	payload: Payload;
	payloadJson?: undefined;
} | {
	payloadJson: string;
	payload?: undefined;
};
type NewEvent<Events extends EventMap = AnyEvents> = {
	[Type in keyof Events & string]: EventFields & {
		type: Type;
	} & EventBody<Events[Type]>;
}[keyof Events & string];
interface EventEnvelope {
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
type OutboxEvent<Events extends EventMap = AnyEvents> = {
	[Type in keyof Events & string]: EventEnvelope & {
		type: Type;
		payload: Events[Type];
	};
}[keyof Events & string];
/** An event as a handler sink would get it, and the time that it is held back until. */
export type EnqueuedEvent<Events extends EventMap = AnyEvents> = OutboxEvent<Events> & {
	deliverAt: Date | undefined;
};
/**
 * The events that a transaction has enqueued so far, in order, whether by `enqueue` or by SQL. The transaction must
 * still be open, so that a test can look at them and then roll back.
 */
export declare function enqueuedIn<Events extends EventMap = AnyEvents>(client: TransactionHandle, options?: {
	schema?: string;
	table?: string;
}): Promise<EnqueuedEvent<Events>[]>;
interface Claim {
	messageId: string | number | bigint;
	/** Whoever handles it: a queue, a consumer group or an endpoint. */
	queue: string;
}
interface Enqueue<Events extends EventMap = AnyEvents> {
	/** Resolves to the event's id. */
	(event: NewEvent<Events>): Promise<string>;
	/** Writes them in one statement, and resolves to their ids in order. */
	(events: readonly NewEvent<Events>[]): Promise<string[]>;
}
interface Transaction<Events extends EventMap = AnyEvents, Client = PoolClient> {
	/** For your own statements. It refuses COMMIT and ROLLBACK, and everything once the transaction has ended. */
	client: Client;
	enqueue: Enqueue<Events>;
}
/** The options of {@link createFakeOutbox}. */
export interface FakeOutboxOptions {
	/** Your stub, which `transaction` hands out as its `client`. By default every `query` finds no rows. */
	client?: object;
}
/** The calls of an outbox that a service's own code makes, in memory. */
export interface FakeOutbox<Events extends EventMap = AnyEvents> {
	/** What has been enqueued, in order. The events of a `transaction` appear when it commits. */
	readonly events: readonly EnqueuedEvent<Events>[];
	/** Checks the event as the real one does. Any object counts as a transaction, except a pool. */
	enqueue(client: TransactionHandle, event: NewEvent<Events>): Promise<string>;
	/** The same for several events: all of them, or none. */
	enqueue(client: TransactionHandle, events: readonly NewEvent<Events>[]): Promise<string[]>;
	/** Keeps the events and claims of `work` if it resolves, and drops them if it throws. */
	transaction<T>(work: (transaction: Transaction<Events>) => T): Promise<Awaited<T>>;
	/** `claim` resolves to true the first time. A second copy does not wait for the first one's transaction. */
	readonly inbox: {
		claim(client: TransactionHandle, message: Claim): Promise<boolean>;
	};
	/** Forgets all events and claims. */
	clear(): void;
}
/** Makes an outbox for unit tests, which needs no database and refuses the events that the real one refuses. */
export declare function createFakeOutbox<Events extends EventMap = AnyEvents>(options?: FakeOutboxOptions): FakeOutbox<Events>;

export {};
