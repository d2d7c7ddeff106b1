// Every sink that the fault suite runs on. `open(t)` starts a broker of its own, and resolves to:
// - `url`, whose host and port the relays' proxies forward to;
// - `sinkAt(url)`, the sink option of a relay whose proxy is at that URL;
// - `receipts`, the ids that an independent client has read, which loses none when the broker dies;
// - `settled()`, which resolves once all that the broker has confirmed is in `receipts`;
// - `kill()`, a SIGKILL, and `start()`;
// - optionally `faults` of its own, as in catalogue.mjs.

import { openKafka } from './kafka.mjs';
import { openRabbitMq } from './rabbitmq.mjs';

export const brokers = [
  { name: 'RabbitMQ', open: openRabbitMq },
  { name: 'Kafka', open: openKafka },
];
