// A contender or a broker is one file in its directory, found by name. They load on demand, so that a process holds
// only the libraries that it is charged for.

/** @import { ClientBase, Pool } from 'pg' */
/** @import { Event, StoredEvent } from '../workload.mjs' */
/** @import { Settings } from './options.mjs' */

/**
 * @typedef {object} Contender
 * @property {boolean} ordered Whether it promises order per aggregate. If so, its drain is checked for it.
 * @property {Partial<Settings>} [limits] The most that it can take of a setting. The table says when one applied.
 * @property {(pool: Pool) => Promise<unknown>} install Creates its tables in an empty database.
 * @property {(pool: Pool, events: StoredEvent[]) => Promise<unknown>} fill Adds to its backlog, untimed.
 * @property {(context: Context) => Promise<Service>} open
 *
 * @typedef {object} Context
 * @property {Pool} pool The application's.
 * @property {string} databaseUrl
 * @property {Sink} sink
 * @property {Settings} settings
 * @property {'throughput' | 'latency'} goal What a user would have tuned it for.
 *
 * @typedef {object} Service A contender inside an application's process.
 * @property {(client: ClientBase, event: Event) => Promise<unknown>} [enqueue]
 * @property {(client: ClientBase, events: Event[]) => Promise<unknown>} [enqueueMany]
 * @property {(event: Event) => void} [afterCommit] Told in `latency` of each event that has committed.
 * @property {() => Promise<() => Promise<unknown>>} startRelay Resolves to the function that stops it.
 * @property {() => Promise<{ failed: number }>} [drain]
 * @property {() => { cpuUs: number, peakMb: number }} [usage] Of a stopped relay that ran in a process of its own.
 */

/**
 * @typedef {{ type: string, url: string, [option: string]: unknown }} Sink Where a trial's messages go.
 *
 * @typedef {object} Message
 * @property {string} id
 * @property {string} aggregateType
 * @property {string} aggregateId
 * @property {string} type
 * @property {string} payloadJson
 * @property {number} createdAtMs
 *
 * @typedef {object} Broker
 * @property {() => Promise<{ url: string, name: string, pid(): number, stop(): Promise<unknown> }>} startServer
 * @property {(url: string, settings: Settings) => Promise<Destination>} createDestination
 * @property {(sink: Sink) => object} [relaySink] The option for `outbox.relay()`, if that is not the sink itself.
 * @property {(sink: Sink, onMessage: (message: Message) => void) => Promise<() => Promise<unknown>>} consume
 *   Resolves to the function that stops it. Throws at a message whose properties differ from the agreed ones.
 * @property {(sink: Sink, goal: Context['goal']) => Promise<Publisher>} connectPublisher
 * @property {(sink: Sink, messages: Iterable<Message>) => Promise<() => Promise<unknown>>} prepareFeed
 *   Does all that can be done ahead, and resolves to the function that sends.
 *
 * @typedef {object} Destination An empty queue or topic.
 * @property {Sink} sink
 * @property {() => Promise<number>} depth
 * @property {() => Promise<unknown>} remove
 *
 * @typedef {object} Publisher The broker's usual Node client. Publishing resolves on the broker's confirm.
 * @property {(message: Message) => Promise<unknown>} publish
 * @property {(messages: Message[]) => Promise<unknown>} publishBatch
 * @property {() => Promise<unknown>} close
 */

/**
 * @param {string} name
 * @returns {Promise<Contender>}
 */
export const loadContender = async (name) => (await import(`../contenders/${name}.mjs`)).default;

/**
 * @param {string} name
 * @returns {Promise<Broker>}
 */
export const loadBroker = async (name) => (await import(`../brokers/${name}.mjs`)).default;

/** @param {Context} context */
export const connectPublisher = async ({ sink, goal }) => (await loadBroker(sink.type)).connectPublisher(sink, goal);
