export type { TransactionAdapter, TransactionHandle } from './adapters/transaction';
export type { OutboxAdmin } from './admin';
export type { FailureGroup, Finding, RelayReport } from './admin/diagnosis';
export type { Letter, LetterFilter, LetterState } from './admin/letters';
export type {
  ActionOptions,
  EventFilter,
  EventState,
  ListedEvent,
  ListOptions,
  PruneOptions,
  RetryOptions,
  Status,
  TableSettings,
} from './admin/operations';
export type { AmqpAddress, AmqpConnection } from './connection/amqp';
export type { KafkaConnection } from './connection/kafka';
export type { TlsOptions } from './connection/tls';
export type { Consumer } from './consumer';
export type { KafkaSource } from './consumer/kafka-source';
export type {
  ConsumerOptions,
  HandlerContext,
  Work,
  WorkDone,
} from './consumer/options';
export type { Binding, RabbitMqSource } from './consumer/rabbitmq-source';
export type { Session, SessionOptions } from './consumer/session';
export { enqueue } from './enqueue';
export { type ErrorCode, OutboxError, PermanentError } from './errors';
export type { AnyEvents, EventHeaders, EventMap, NewEvent, OutboxEvent } from './event';
export type { Claim, Inbox } from './inbox';
export type { Message } from './message';
export { createOutbox, type Outbox } from './outbox';
export type { OutboxOptions } from './outbox-options';
export type { DrainResult, Health, Relay } from './relay';
export type { RelayOptions, Sink, StartOptions, StopOptions } from './relay-options';
export type { HandlerSink, PublishContext } from './sinks/handler';
export type { KafkaSink } from './sinks/kafka';
export type { RabbitMqSink } from './sinks/rabbitmq';
export type { WalColumns, WalSource } from './source';
export type { Enqueue, Transaction } from './transaction';
export type { Logger } from './warnings';
