// Compiled as CommonJS and as an ES module, and never run.

import type { Pool, PoolClient } from 'pg';
import { createOutbox, enqueue, type Outbox, OutboxError, type TransactionAdapter } from 'pg-outbox-relay';
import { createDashboard } from 'pg-outbox-relay/dashboard';
import { createFakeOutbox, enqueuedIn } from 'pg-outbox-relay/testing';

// An interface, since unlike a type alias it has no implicit index signature.
interface Events {
  OrderCreated: { total: number };
  OrderCancelled: { reason: string };
}

declare const pool: Pool;
declare const client: PoolClient;
declare const adapter: TransactionAdapter;
declare function is<T>(value: T): void;

const outbox = createOutbox<Events>({ pool });
const order = { aggregateType: 'Order', aggregateId: 1 };

is<Promise<string>>(outbox.enqueue(client, { ...order, type: 'OrderCreated', payload: { total: 1 } }));
is<Promise<string[]>>(outbox.enqueue(adapter, [{ ...order, type: 'OrderCancelled', payload: { reason: '' } }]));
outbox.enqueue(client, { ...order, type: 'OrderCreated', payloadJson: '{"total":1}' });
createOutbox().enqueue(client, { ...order, type: 'Anything', payload: [1] });
enqueue(client, { ...order, type: 'Anything', payload: null });
// @ts-expect-error: the payload of another type
outbox.enqueue(client, { ...order, type: 'OrderCreated', payload: { reason: '' } });
// @ts-expect-error: an unknown type
outbox.enqueue(client, [{ ...order, type: 'OrderLost', payload: { total: 1 } }]);
// @ts-expect-error: both bodies
outbox.enqueue(client, { ...order, type: 'OrderCreated', payload: { total: 1 }, payloadJson: '{}' });
// @ts-expect-error: the module's enqueue takes the map too
enqueue<Events>(client, { ...order, type: 'OrderCreated', payload: { total: '1' } });
// @ts-expect-error: and so does a transaction's
outbox.transaction(({ enqueue }) => enqueue({ ...order, type: 'OrderCancelled', payload: { total: 1 } }));

outbox.relay({
  sink: {
    type: 'handler',
    publish(event) {
      if (event.type === 'OrderCreated') is<number>(event.payload.total);
      // @ts-expect-error: not narrowed
      is<number>(event.payload.total);
    },
  },
});

outbox.consumer({
  from: { type: 'rabbitmq', queue: 'billing' },
  async handler(message, context) {
    is<PoolClient>(context.client);
    if (message.type === 'OrderCancelled') is<string>(message.payload.reason);
    // @ts-expect-error: not narrowed
    is<string>(message.payload.reason);
    // @ts-expect-error: the payload of another type
    await context.enqueue({ ...order, type: 'OrderCreated', payload: { reason: '' } });
  },
});

const fake = createFakeOutbox<Events>();
is<Pick<Outbox<Events>, 'enqueue' | 'transaction'>>(fake);
// @ts-expect-error: the payload of another type
fake.enqueue(client, { ...order, type: 'OrderCreated', payload: { reason: '' } });
enqueuedIn<Events>(client).then(([event]) => event?.type === 'OrderCreated' && is<number>(event.payload.total));

export const isRefusal = (error: unknown) => error instanceof OutboxError && error.code === 'NOT_IN_TRANSACTION';

createDashboard({ outbox, authorize: (request) => request.method === 'GET' });
// @ts-expect-error: the fake has no table to look at.
createDashboard({ outbox: createFakeOutbox(), authorize: () => true });
