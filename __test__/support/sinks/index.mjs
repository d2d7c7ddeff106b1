// Every sink that the shared suites run on. `open(t)` resolves to:
// - `sink`, the relay's option;
// - `received`, a growing list of `{ id, type, aggregateType, aggregateId, body, headers, correlationId }`;
// - `settled()`, which resolves once all that the sink has confirmed so far is in `received`;
// - `headerValue(value)`, what a header's value arrives as, if the broker does not keep its type.

import { openHandler } from './handler.mjs';
import { openKafka } from './kafka.mjs';
import { openRabbitMq } from './rabbitmq.mjs';

export const sinks = [
  { name: 'RabbitMQ', open: openRabbitMq },
  { name: 'Kafka', open: openKafka },
  { name: 'a handler', open: openHandler },
];
