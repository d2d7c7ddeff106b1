// Every broker that the consumer suite receives from. `open(t)` makes an empty queue or topic of the test's own, which
// keeps messages while nothing consumes, and resolves to:
// - `from`, the consumer's option. It is plain JSON, so that a child process can use it too. Any number of consumers
//   may share it, and the others soon take over from one that is killed;
// - `queue`, the name under which dead letters are listed;
// - `send(messages)`, which sends a list in order through an independent client, and resolves once the broker has it.
//   A message is `{ id, type, aggregateType, aggregateId, correlationId, headers, body }`, laid out as our sink would.
//   `body` is a Buffer or a string, sent as it is. Any other field may be missing, and is then left off the wire.
//   Messages of one aggregate keep their order;
// - `unacknowledged()`, which resolves to how many of the messages sent so far the broker would still hand out again;
// - `acknowledged()`, which resolves once that is none, while consumers are still running.

import { openKafka } from './kafka.mjs';
import { openRabbitMq } from './rabbitmq.mjs';

export const inlets = [
  { name: 'RabbitMQ', open: openRabbitMq },
  { name: 'Kafka', open: openKafka },
];
