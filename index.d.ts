import { EventEmitter } from 'node:events';
import { ConnectionOptions } from 'node:tls';
import { Pool, PoolClient } from 'pg';

/** What went wrong, in a form that programs can test. The codes are stable; the messages are not. */
export type ErrorCode = "INVALID_OPTION" | "INVALID_EVENT" | "NOT_IN_TRANSACTION" | "TRANSACTION_ABORTED" | "DUPLICATE_ID" | "CLOSED" | "SCHEMA_MISSING" | "SCHEMA_OUTDATED" | "SCHEMA_TOO_NEW" | "TABLE_MISMATCH" | "PERMISSION_DENIED" | "DATABASE_REFUSED" | "DATABASE_UNAVAILABLE" | "DATABASE_ERROR" | "WAL_UNAVAILABLE" | "SLOT_LOST" | "BACKFILL_STARTED" | "ROWS_NOT_SENT" | "BROKER_REFUSED" | "BROKER_UNAVAILABLE" | "BROKER_BLOCKED" | "QUEUE_MISSING" | "NACKED" | "UNROUTABLE" | "TOPIC_UNAVAILABLE" | "HANDLER_FAILED" | "PERMANENT_ERROR" | "UNSENDABLE" | "EVENT_DEAD" | "MISSING_ID" | "CRASHED" | "MESSAGE_DEAD" | "SESSIONS_UNSERVED" | "RELAY_EVICTED" | "STOP_TIMEOUT" | "NATIVE_MISSING" | "INTERNAL";
/** Every error that this package throws, and every warning that it reports. */
export declare class OutboxError extends Error {
	readonly name: string;
	/** What went wrong. */
	readonly code: ErrorCode;
	/** The event that a warning is about, if it is about one. */
	readonly eventId?: string;
	constructor(code: ErrorCode, message: string, options?: {
		cause?: unknown;
		eventId?: string;
	});
}
/** Thrown by your handler to say that trying again cannot help: the event or message becomes dead at once. */
export declare class PermanentError extends Error {
	readonly name: string;
}
/**
 * An open transaction: a `pg` client on which `BEGIN` has run, the transaction of postgres.js, Drizzle, Kysely, Knex,
 * Prisma, TypeORM, Sequelize or MikroORM, or your own {@link TransactionAdapter}.
 */
export type TransactionHandle = object;
/** Implement this to enqueue through any other library. The server is asked whether a transaction is really open. */
export interface TransactionAdapter {
	/** Runs one statement with the parameters `$1`, `$2`, ... and resolves to its rows. Calls must run in their order. */
	query(sql: string, values: string[]): Promise<readonly unknown[]>;
	/** Calls back once the transaction has ended, which wakes this process's relays. Without it, timers do. */
	afterCommit?(callback: () => void): void;
}
/** Your event types and their payloads, such as `{ OrderCreated: { total: number } }`. */
export type EventMap = object;
/** The default {@link EventMap}: any type, with any payload. */
export type AnyEvents = Record<string, any>;
/** Metadata that travels beside the payload: up to 64 KiB in all. */
export type EventHeaders = Record<string, string | number | boolean>;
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
/** An event to enqueue. */
export type NewEvent<Events extends EventMap = AnyEvents> = {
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
/** An event that was enqueued. */
export type OutboxEvent<Events extends EventMap = AnyEvents> = {
	[Type in keyof Events & string]: EventEnvelope & {
		type: Type;
		payload: Events[Type];
	};
}[keyof Events & string];
/** What a handler gets beside its event. */
export interface PublishContext {
	/** 1 on the first try. */
	readonly attempt: number;
	/** Aborted when the call has timed out, or the relay has stopped waiting for it. */
	readonly signal: AbortSignal;
}
/** Hands each event to your function, for any other broker. */
export interface HandlerSink<Events extends EventMap = AnyEvents> {
	type: "handler";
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
/** The options of Node's `tls.connect` that the relay's connections follow. */
export type TlsOptions = Pick<ConnectionOptions, "ca" | "cert" | "key" | "pfx" | "passphrase" | "servername" | "rejectUnauthorized" | "checkServerIdentity">;
/** How to reach Kafka. */
export interface KafkaConnection {
	/** `host:port` of one or more brokers, as a list or with commas between them. */
	brokers: string | readonly string[];
	/** `true` trusts what Node trusts. */
	tls?: boolean | Omit<TlsOptions, "pfx" | "servername">;
	sasl?: {
		mechanism: "plain" | "scram-sha-256" | "scram-sha-512";
		username: string;
		password: string;
	};
	/** More librdkafka settings, by their own names. Those that would break a guarantee are refused. */
	config?: Record<string, string | number | boolean>;
}
/** Publishes to Kafka, with the topic, key and `id` header of Debezium's outbox router. */
export interface KafkaSink extends KafkaConnection {
	type: "kafka";
	/** A template with any of `{type}`, `{aggregateType}` and `{aggregateId}`. By default `'outbox.event.{aggregateType}'`. */
	topic?: string;
	/** By default `'none'`, since not every client can read every codec. */
	compression?: "none" | "gzip" | "snappy" | "lz4" | "zstd";
}
/** amqplib's object form of a URL. */
export interface AmqpAddress {
	protocol?: string;
	hostname?: string;
	port?: number;
	username?: string;
	password?: string;
	vhost?: string;
	/** In seconds. */
	heartbeat?: number;
	/** Ignored: it is accepted so that an address written for amqplib works. */
	frameMax?: number;
	/** Ignored, as `frameMax` is. */
	channelMax?: number;
	/** Ignored, as `frameMax` is. */
	locale?: string;
}
/** How to reach RabbitMQ. */
export interface AmqpConnection {
	/** An `amqp://` or `amqps://` URL, or one for each node of a cluster. By default `AMQP_URL`. */
	url?: string | AmqpAddress | readonly (string | AmqpAddress)[];
	/** For `amqps://`: a private CA, a client certificate and so on. */
	tls?: TlsOptions;
}
/** Publishes to RabbitMQ: persistent, mandatory and confirmed. */
export interface RabbitMqSink extends AmqpConnection {
	type: "rabbitmq";
	/** By default `'events'`. A missing one is declared as a durable topic exchange; `''` is the default exchange. */
	exchange?: string;
	/** A template with any of `{type}`, `{aggregateType}` and `{aggregateId}`. By default `'{type}'`. */
	routingKey?: string;
	/**
	 * What becomes of an event that no queue is bound for. By default, `'retry'`, it waits for one.
	 * `'drop'` counts it as delivered, and `{ drop: [types] }` does so for those types alone.
	 */
	unroutable?: "retry" | "drop" | {
		drop: readonly string[];
	};
	/** `'nestjs'` sends `{ pattern: type, data: payload }`, which NestJS's transport needs. By default the body is the payload. */
	format?: "plain" | "nestjs";
}
/** Which column of a streamed table holds which part of an event. */
export interface WalColumns {
	id: string;
	/** `json`, `jsonb`, `text` or `bytea`, or a domain over one. SQL NULL is sent as `null`. */
	payload: string;
	/** Without it, the type is the table's name. */
	type?: string;
	/** Without it, the aggregate's type is the table's name. */
	aggregateType?: string;
	/** Without it, rows reach RabbitMQ in commit order unless one fails, and have no key on Kafka. */
	aggregateId?: string;
	/** A JSON object. */
	headers?: string;
	correlationId?: string;
	destination?: string;
	/** Gives a backfilled event its time, and helps to order a backfill. A streamed event has its commit's time. */
	createdAt?: string;
	/** A backfill leaves out the rows in which it is not null. */
	processedAt?: string;
}
/** Streams the inserts of any table from the write-ahead log. It needs no `migrate`, and never writes to the table. */
export interface WalSource {
	type: "wal";
	/** `'name'` or `'schema.name'`, spelt as in the catalogue. */
	table: string;
	/** For a schema whose table has a dot in its name. */
	schema?: string;
	/** A mapping, or a preset for Debezium's layout or the classic table's. */
	columns: "debezium" | "classic" | WalColumns;
	/** The replication slot, which is made if it is missing. By default a name is made from the table's. */
	slot?: string;
	/** The publication, which is made if it is missing. By default a name is made from the table's. */
	publication?: string;
	/** Sends the rows that are in the table before streaming: once, and again whenever the slot has been lost. */
	backfill?: boolean;
	/** The ids of events that are to be passed over, because they keep failing. */
	skip?: readonly string[];
}
/** `console`, a pino logger, or anything else with such a `warn`. */
export interface Logger {
	warn(message: string): unknown;
}
/** Where events go. Every relay on one table must have the same. */
export type Sink<Events extends EventMap = AnyEvents> = RabbitMqSink | KafkaSink | HandlerSink<Events>;
/** The options of {@link Outbox.relay}. */
export interface RelayOptions<Events extends EventMap = AnyEvents> {
	/**
	 * By default, `'polling'`, the outbox table. With `'wal'` the write-ahead log wakes the relay, so that writers in
	 * other processes get the latency of this one. A {@link WalSource} streams another table instead.
	 */
	source?: "polling" | "wal" | WalSource;
	/** By default RabbitMQ at `AMQP_URL`, exchange `events`. */
	sink?: Sink<Events>;
	/** By default each aggregate's events are delivered in order. `'none'` gives that up, for speed on a hot one. */
	ordering?: "aggregate" | "none";
	/** After this many failures an event is dead. By default it is tried for ever. Outages do not count. */
	maxAttempts?: number;
	/** By default an aggregate waits behind its dead event for `retry` or `discard`. `'continue'` lets it go on. */
	onDead?: "wait" | "continue";
	/** The wait after an event's first failure, which doubles with each further one. By default 500. */
	retryDelayMs?: number;
	/** The longest wait between an event's attempts. By default 30 seconds. */
	maxRetryDelayMs?: number;
	/** The most events that one pass reads. By default 2,000. */
	batchSize?: number;
	/** The most database connections that the relay opens. By default 4. */
	maxConnections?: number;
	/** Gets the relay's warnings. By default the outbox's logger. */
	logger?: Logger;
}
/** The options of {@link Relay.start}. */
export interface StartOptions {
	/**
	 * How often to look for events that other processes wrote. By default 100, or 1,000 with `source: 'wal'`.
	 * A commit in this process wakes the relay at once.
	 */
	intervalMs?: number;
}
/** The options of {@link Relay.stop} and {@link Consumer.stop}. */
export interface StopOptions {
	/** The longest that stopping may take. By default 10 seconds. */
	timeoutMs?: number;
}
/** What a relay or a consumer knows of itself. */
export interface Health {
	/** For liveness probes: true from `start` to `stop`, also through an outage, which a restart would not mend. */
	alive: boolean;
	/** Whether events can flow. */
	delivering: boolean;
	/** Why they cannot. `FAILING` means that the sink is reachable, but has refused all that it was lately given. */
	reason?: {
		code: ErrorCode | "STOPPED" | "PAUSED" | "FAILING" | "STUCK";
		message: string;
	};
	/** Of a relay that reads the write-ahead log. With `source: 'wal'` only `streaming` is set. */
	wal?: {
		/** False while another relay has the slot, or while there is none. */
		streaming: boolean;
		slot: string | null;
		/** The WAL that the server keeps for the slot. */
		retainedBytes: number | null;
		/** The WAL that the slot has not confirmed. */
		lagBytes: number | null;
		/** The ids of up to 10 events that keep failing, and so hold the slot. */
		stuck: string[];
	};
}
/** What {@link Relay.drain} did. */
export interface DrainResult {
	delivered: number;
	/** Events that were refused, and are now retrying or dead. */
	failed: number;
	/** Events that are still pending, as in {@link Status.pending}. */
	remaining: number;
}
/** Delivers committed events, on Rust threads. Get one from {@link Outbox.relay}. */
export declare class Relay extends EventEmitter<{
	warning: [
		warning: OutboxError
	];
}> {
	#private;
	/**
	 * Starts delivering, and keeps the process alive until `stop`. Rejects on what waiting cannot mend, such as a
	 * missing schema or refused credentials. A server that is merely unreachable gets a warning.
	 */
	start(options?: StartOptions): Promise<void>;
	/**
	 * Finishes what is in flight, makes one last pass over what has been committed, and closes the relay's connections.
	 * What it cannot deliver in time stays in the table. It may be called at any time, and `start` may follow.
	 */
	stop(options?: StopOptions): Promise<void>;
	/** Delivers what is due now, for a cron job or a test. It needs no `start`, and rejects on an outage. */
	drain(): Promise<DrainResult>;
	/**
	 * Drops the slot of a streamed table, and resolves to whether there was one. What it had not sent is given up, and
	 * the next start is a first start. Stop all of its relays first. A slot that nobody reads fills the server's disk.
	 */
	dropSlot(): Promise<boolean>;
	/** Prometheus text: the same as {@link Outbox.metrics}. */
	metrics(): Promise<string>;
	/** Answers at once, from memory. */
	health(): Health;
}
/**
 * Where an event stands:
 * - `ready`: due, and next in line or behind others that are;
 * - `retrying`: it failed, and has a time for its next attempt;
 * - `waiting`: behind a retrying or dead event of its aggregate;
 * - `scheduled`: before its `deliverAt`;
 * - `dead`: given up on, until `retry` or `discard`;
 * - `delivered`: confirmed by the broker.
 */
export type EventState = "ready" | "retrying" | "waiting" | "scheduled" | "dead" | "delivered";
/** The table's backlog and settings. */
export interface Status {
	/** Events that are due and not dead: the ready, the retrying and the waiting. */
	pending: number;
	retrying: number;
	waiting: number;
	scheduled: number;
	dead: number;
	/** True if some count is an estimate, as it is above 250,000. */
	estimated: boolean;
	/** How long the oldest pending event has been due; 0 with none. This is the figure to alert on. */
	oldestPendingAgeMs: number;
	paused: boolean;
	/** How long delivered events are kept; `null` is for ever. */
	retentionMs: number | null;
	/** How long a handled message's id is remembered; `null` is for ever. */
	inboxRetentionMs: number | null;
	/** The messages that consumers have stored instead of handling them. */
	inbox: {
		dead: number;
		retrying: number;
		waiting: number;
	};
}
/** Picks the events that match all of its fields. */
export interface EventFilter {
	id?: string | readonly string[];
	/** `'pending'` stands for ready, retrying and waiting. */
	state?: EventState | "pending";
	type?: string;
	aggregateType?: string;
	aggregateId?: string | number | bigint;
	/** Created at or after this. */
	from?: Date | string;
	/** Created before this. */
	to?: Date | string;
}
/** The options of {@link Outbox.list}. */
export interface ListOptions extends EventFilter {
	/** By default 100, and at most 10,000. */
	limit?: number;
	/** The `cursor` of the last event of the page before. */
	after?: string;
	/** Searches only this many events of each state, the latest if they are delivered, so that it is quick on any table. */
	scanLimit?: number;
}
/** The options of {@link Outbox.discard} and {@link Outbox.replay}. */
export interface ActionOptions extends EventFilter {
	/** Only count the events. */
	dryRun?: boolean;
	/** Called a few times a second with the number of events done so far. */
	onProgress?(count: number): void;
}
/** The options of {@link Outbox.prune}. */
export interface PruneOptions extends Pick<ActionOptions, "dryRun" | "onProgress"> {
	/** Deletes the events that were delivered longer ago than this. By default the table's retention. */
	olderThanMs?: number;
}
/** The options of {@link Outbox.retry}. The replacements need the `id` of one dead event. */
export interface RetryOptions extends ActionOptions {
	payload?: unknown;
	payloadJson?: string;
	headers?: Partial<EventHeaders>;
	/** `null` removes it, so that the sink's address applies. */
	destination?: string | null;
}
/** Settings of the table. They are kept in the database, so that all relays follow the same. */
export interface TableSettings {
	/** How long delivered events are kept: 0 deletes each when it is confirmed, and `null` keeps them for ever. */
	retentionMs?: number | null;
	/** How long a handled message's id is remembered. A copy that comes later is handled again. */
	inboxRetentionMs?: number | null;
}
interface EventProgress {
	state: EventState;
	/** How many times it has failed. */
	attempts: number;
	/** The last failure. */
	error: {
		code: string;
		message: string;
	} | undefined;
	/** When it is next due, if it is scheduled or retrying. */
	dueAt: Date | undefined;
	deliveredAt: Date | undefined;
	/** Pass it as `after` to list the events that follow. */
	cursor: string;
}
/** An event as {@link Outbox.list} gives it. */
export type ListedEvent<Events extends EventMap = AnyEvents> = OutboxEvent<Events> & EventProgress;
/** Dead or retrying events of one type that failed for one kind of reason. */
export interface FailureGroup {
	state: "dead" | "retrying";
	/** The code of the failure. */
	code: string;
	type: string;
	/** The earliest of them. */
	firstId: string;
	/** Why that one failed. */
	message: string;
	events: number;
	/** How many later events of their aggregates wait for them. */
	waitingBehind: number;
	/** True if there were over 50,000 failed or waiting events, so that the counts are lower bounds. */
	estimated: boolean;
}
/** A running relay, in any process, as it last reported: every 2 seconds while it is busy, and else every 10. */
export interface RelayReport {
	id: string;
	host: string;
	pid: number;
	/** The type of its sink. */
	sink: string;
	startedAt: Date;
	seenAt: Date;
	/** Why it is not delivering, if it is not. */
	reason: Health["reason"] | null;
	deliveredPerSecond: number;
	failedPerSecond: number;
	/** The mean time from an event's transaction to its confirm; `null` if it delivered none lately. */
	latencyMs: number | null;
}
/** One result of {@link Outbox.doctor}. */
export interface Finding {
	/** What was checked, such as `schema`, `broker` or `slots`. */
	check: string;
	level: "ok" | "warning" | "failure";
	message: string;
	/** What to do, unless all is well. */
	remedy?: string;
	/** The replication slot that it is about, if it is about one. */
	slot?: string;
}
/** The part of an {@link Outbox} that looks after its table. It asks the database, and needs no running relay. */
export declare class OutboxAdmin<Events extends EventMap = AnyEvents> {
	#private;
	/** Creates the table, adopts a classic one or brings it up to date. Any number of replicas may call it at once. */
	migrate(): Promise<void>;
	/** What `migrate` runs, for your own migration tool: for a new table, or with `adopt` for an existing classic one. */
	migrationSql(options?: {
		adopt?: boolean;
	}): string;
	/** Rejects unless the schema is up to date and this role can relay and consume on it. It changes nothing. */
	verify(): Promise<void>;
	/** Counts the backlog. It asks the database, so it needs no running relay. */
	status(): Promise<Status>;
	/** Finds events: the undelivered in their order, then the delivered, latest first. A page ends early at 32 MiB. */
	list(options?: ListOptions): Promise<ListedEvent<Events>[]>;
	/** Makes dead or retrying events due now, with a fresh count of attempts. Needs an `id` or a `state`. */
	retry(options: RetryOptions): Promise<number>;
	/** Deletes undelivered events for good, and lets their aggregates go on. Needs an `id` or a `state`. */
	discard(options: ActionOptions): Promise<number>;
	/** Sends delivered events again under their own ids, at the end of their aggregates' order. Needs a filter. */
	replay(options: ActionOptions): Promise<number>;
	/** Deletes delivered events now, and resolves to their number. Running relays do the same by themselves. */
	prune(options?: PruneOptions): Promise<number>;
	/** Dead and retrying events, grouped by reason: the dead first, and the largest group first. */
	failures(): Promise<FailureGroup[]>;
	/** The relays that are running on this table, in all processes. */
	relays(): Promise<RelayReport[]>;
	/** Checks the set-up and the backlog, and says how to mend what it finds. By default the sink is at `AMQP_URL`. */
	doctor(options?: {
		sink?: Sink<Events>;
	}): Promise<Finding[]>;
	/** Prometheus text: the table's backlog, and the counts and connections of this outbox's relays and consumers. */
	metrics(): Promise<string>;
	/** Drops a replication slot of this database by its name; see {@link Relay.dropSlot}. */
	dropSlot(name: string): Promise<boolean>;
	/** Stops every relay on this table from sending, in all processes, and waits for their passes to end. */
	pause(): Promise<void>;
	/** Undoes `pause`. */
	resume(): Promise<void>;
	/** Changes the table's settings, for all relays. */
	configure(settings: TableSettings): Promise<void>;
}
interface MessageEnvelope extends Omit<EventEnvelope, "createdAt"> {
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
	[Type in keyof Events & string]: MessageEnvelope & {
		type: Type;
		payload: Events[Type];
	};
}[keyof Events & string];
/** A message is `dead` when it has been given up on, and `waiting` behind a dead one or for its turn. */
export type LetterState = "dead" | "retrying" | "waiting";
/** Picks the stored messages that match all of its fields. */
export interface LetterFilter {
	/** The message's id. */
	id?: string | readonly string[];
	state?: LetterState;
	/** The queue, or the Kafka group. */
	queue?: string;
	type?: string;
	aggregateType?: string;
	aggregateId?: string | number | bigint;
}
/** A message that a consumer has stored instead of handling it. */
export type Letter<Events extends EventMap = AnyEvents> = Message<Events> & {
	queue: string;
	state: LetterState;
	/** How many times it has failed. */
	attempts: number;
	/** The last failure. */
	error: {
		code: string;
		message: string;
	} | undefined;
	storedAt: Date;
	/** Pass it as `after` to list the letters that follow. */
	cursor: string;
};
/** Handles each message of a queue once, and sends what its handler enqueues. Get one from {@link Outbox.consumer}. */
export declare class Consumer extends EventEmitter<{
	warning: [
		warning: OutboxError
	];
}> {
	#private;
	/** Starts consuming, and keeps the process alive until `stop`. It rejects and warns as {@link Relay.start} does. */
	start(): Promise<void>;
	/** Lets running handlers finish and their events be sent. Messages that have not begun go back to the broker. */
	stop(options?: StopOptions): Promise<void>;
	/** Answers at once, from memory. `delivering` says whether messages can be handled and their events sent. */
	health(): Health;
	/** Prometheus text: the same as {@link Outbox.metrics}. */
	metrics(): Promise<string>;
}
/** Kafka topics, read in a consumer group. A new group starts at the earliest offset. */
export interface KafkaSource extends KafkaConnection {
	type: "kafka";
	topics: string | readonly string[];
	groupId: string;
}
/** Writes events in the transaction that it came with. */
export interface Enqueue<Events extends EventMap = AnyEvents> {
	/** Resolves to the event's id. */
	(event: NewEvent<Events>): Promise<string>;
	/** Writes them in one statement, and resolves to their ids in order. */
	(events: readonly NewEvent<Events>[]): Promise<string[]>;
}
/** An open transaction. Neither field may be used after it has ended. */
export interface Transaction<Events extends EventMap = AnyEvents, Client = PoolClient> {
	/** For your own statements. It refuses COMMIT and ROLLBACK, and everything once the transaction has ended. */
	client: Client;
	enqueue: Enqueue<Events>;
}
/** Routes messages from an exchange to the consumer's queue. */
export interface Binding {
	/** By default `'events'`. A missing one is declared as a durable topic exchange. */
	exchange?: string;
	/** One or more patterns, such as `'OrderCreated'` or `'#'`. */
	routingKey: string | readonly string[];
}
/** A RabbitMQ queue. One that exists is never changed. */
export interface RabbitMqSource extends AmqpConnection {
	type: "rabbitmq";
	queue: string;
	/** Bound at each start. A string is a routing key on the exchange `events`. */
	bindings?: readonly (string | Binding)[];
	/** Whether to declare the queue, durable, if it is missing. By default it is if any other option describes it. */
	declare?: boolean;
	/** For a queue that is declared here. By default the broker's choice. */
	queueType?: "classic" | "quorum";
	/** For a queue that is declared here: only one consumer gets messages at a time, which keeps their order. */
	singleActiveConsumer?: boolean;
	/** Whether to serve sessions, on the queue `<queue>.sessions`. By default it does. */
	sessions?: boolean;
	/** `'nestjs'` takes a message's type and payload from a body of `{ pattern, data }`. */
	format?: "plain" | "nestjs";
}
/** What a consumer's handler gets beside its message. */
export interface HandlerContext<Events extends EventMap = AnyEvents, Client = PoolClient> extends Transaction<Events, Client> {
	/** Aborted when the handler has timed out, or the consumer has stopped waiting for it. It can then commit nothing. */
	readonly signal: AbortSignal;
}
/** What a {@link Work} resolves to. It only tells TypeScript the type of your ORM's transaction. */
export interface WorkDone<Client> {
	readonly client: Client;
}
/** Claims a message and runs its handler in the transaction that it is given. */
export type Work = <Client extends object>(client: Client) => Promise<WorkDone<Client>>;
/** The options of {@link Outbox.consumer}. */
export interface ConsumerOptions<Events extends EventMap = AnyEvents, Client = PoolClient> {
	from: RabbitMqSource | KafkaSource;
	/**
	 * Has your ORM open each handler's transaction, as in `(work) => db.transaction(work)`. The handler's `client` is
	 * then the ORM's own. Write it above `handler`, so that TypeScript knows that type in time.
	 */
	transaction?(work: Work): PromiseLike<WorkDone<Client>>;
	/**
	 * Runs in a transaction, which commits when it resolves. If it throws, that is rolled back and the message is tried
	 * again, or is dead at once if the error is a {@link PermanentError}.
	 */
	handler(message: Message<Events>, context: HandlerContext<Events, NoInfer<Client>>): unknown;
	/** Where the handler's events go. By default this outbox's relay's sink, or else the default one on the same broker. */
	sink?: Sink<Events>;
	/** The other options of the relay that sends those events. */
	relay?: Omit<RelayOptions<Events>, "sink" | "logger" | "source"> & {
		source?: "polling" | "wal";
	};
	/** Finds a message's id, for producers that keep it elsewhere. If it finds none, the broker's counts. */
	messageId?(message: Message<Events>): string | number | bigint | null | undefined;
	/** How many handlers may run at once, each for another aggregate. By default half of the pool, and at most all. */
	concurrency?: number;
	/** How many messages may be held unacknowledged. By default 250, or more for a high `concurrency`. */
	prefetch?: number;
	/** A handler that takes longer has failed. By default 30 seconds. */
	timeoutMs?: number;
	/** After this many failures a message is stored as a dead letter. By default 8. Outages do not count. */
	maxAttempts?: number;
	/** By default an aggregate's later messages are stored behind its dead letter. `'continue'` handles them. */
	onDead?: "wait" | "continue";
	/** By default each aggregate's messages are handled in order. */
	ordering?: "aggregate" | "none";
	/** The wait after a message's first failure, which doubles with each further one. By default 500. */
	retryDelayMs?: number;
	/** The longest wait between a message's attempts. By default 30 seconds. */
	maxRetryDelayMs?: number;
	/** Gets the consumer's warnings. By default the outbox's logger. */
	logger?: Logger;
}
/** The options of {@link Outbox.session}. */
export interface SessionOptions {
	/** The `from` of the consumer that is to send the events. That consumer must be on this outbox's table. */
	via: RabbitMqSource;
}
/**
 * Transactions whose events a consumer sends, for a process that cannot keep a relay running.
 * Get one from {@link Outbox.session}.
 */
export declare class Session<Events extends EventMap = AnyEvents> {
	#private;
	/**
	 * Runs `work` in a transaction. If it enqueued anything, RabbitMQ must confirm a control message before the commit;
	 * otherwise the transaction is rolled back. Once this resolves, the process is not needed any more.
	 */
	run<T>(work: (transaction: Transaction<Events>) => T): Promise<Awaited<T>>;
	/** Waits for its transactions, and closes its connection to RabbitMQ. */
	close(): Promise<void>;
}
/**
 * Writes an event to the table `outbox` in the transaction that `client` has open, and resolves to its id.
 * It needs no set-up; use {@link createOutbox} for another table or schema.
 */
export declare function enqueue<Events extends EventMap = AnyEvents>(client: TransactionHandle, event: NoInfer<NewEvent<Events>>): Promise<string>;
/** Writes several events in one statement, and resolves to their ids in order. */
export declare function enqueue<Events extends EventMap = AnyEvents>(client: TransactionHandle, events: readonly NoInfer<NewEvent<Events>>[]): Promise<string[]>;
/** What {@link Inbox.claim} records. The same id in another queue is another key. */
export interface Claim {
	messageId: string | number | bigint;
	/** Whoever handles it: a queue, a consumer group or an endpoint. */
	queue: string;
}
/** The receiving side's records: which messages have been handled, and the dead letters. It is `outbox.inbox`. */
export declare class Inbox<Events extends EventMap = AnyEvents> {
	#private;
	/**
	 * Records a message in the transaction that `client` has open, and resolves to whether it is new. Do the message's
	 * work in that same transaction, and only if it is. A second copy waits here until the first one's transaction ends.
	 */
	claim(client: TransactionHandle, message: Claim): Promise<boolean>;
	/** Finds stored messages, in the order in which they were stored. A page ends early at 32 MiB. */
	list(options?: LetterFilter & {
		limit?: number;
		after?: string;
	}): Promise<Letter<Events>[]>;
	/** Has a running consumer handle dead letters again, and then those behind them. Needs an `id` or a `state`. */
	retry(options: LetterFilter & {
		dryRun?: boolean;
	}): Promise<number>;
	/** Deletes stored messages for good, and lets their aggregates go on. Needs an `id` or a `state`. */
	discard(options: LetterFilter & {
		dryRun?: boolean;
	}): Promise<number>;
}
/** The options of {@link createOutbox}. With neither `pool` nor `connectionString`: `DATABASE_URL`, then `PG*`. */
export interface OutboxOptions {
	/** Your app's pool. Relays open their own few connections with the same settings. It is never ended for you. */
	pool?: Pool;
	/** In place of `pool`: the outbox opens one when it needs one. */
	connectionString?: string;
	/** By default the connection's `search_path` decides. */
	schema?: string;
	/** By default `'outbox'`. */
	table?: string;
	/** Gets the warnings of this outbox's relays. */
	logger?: Logger;
}
/** One outbox table: writing to it, relaying from it and looking after it. Get one from {@link createOutbox}. */
export declare class Outbox<Events extends EventMap = AnyEvents> extends OutboxAdmin<Events> {
	#private;
	/** Deduplication for received messages, and a consumer's dead letters. */
	readonly inbox: Inbox<Events>;
	/** Writes an event in the transaction that `client` has open, and resolves to its id. */
	enqueue(client: TransactionHandle, event: NewEvent<Events>): Promise<string>;
	/** Writes several events in one statement, and resolves to their ids in order. */
	enqueue(client: TransactionHandle, events: readonly NewEvent<Events>[]): Promise<string[]>;
	/** Runs `work` in a transaction on the pool: commits when it resolves, and rolls back when it throws. */
	transaction<T>(work: (transaction: Transaction<Events>) => T): Promise<Awaited<T>>;
	/** Makes a relay for this table. It does nothing until `start` or `drain`. */
	relay(options?: RelayOptions<Events>): Relay;
	/** Makes a consumer, whose handler has exactly one effect for each message. It does nothing until `start`. */
	consumer<Client = PoolClient>(options: ConsumerOptions<Events, Client>): Consumer;
	/** Makes a session: transactions whose events a consumer sends. It connects on first use. */
	session(options: SessionOptions): Session<Events>;
	/** Stops all that this outbox started and closes what it opened. Your own pool stays open. */
	close(): Promise<void>;
}
/**
 * Makes an outbox. Nothing connects until it is used.
 * Give your event types, as in `createOutbox<{ OrderCreated: { total: number } }>()`, to have payloads checked.
 */
export declare function createOutbox<Events extends EventMap = AnyEvents>(options?: OutboxOptions): Outbox<Events>;

export {};
