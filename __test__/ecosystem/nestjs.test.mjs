import assert from 'node:assert/strict';
import { test } from 'node:test';
import { library } from '../integrations/libraries.mjs';
import { defer, event, migratedOutbox } from '../support/fixture.mjs';
import { until } from '../support/until.mjs';
import { openQueue } from './queue.mjs';

await library('reflect-metadata');
const { Controller, Module } = await library('@nestjs/common');
const { NestFactory } = await library('@nestjs/core');
const { ClientProxyFactory, EventPattern, RmqRecordBuilder, Transport } = await library('@nestjs/microservices');
const { lastValueFrom } = await library('rxjs');

const transportOf = ({ url, queue }) => ({ transport: Transport.RMQ, options: { urls: [url], queue } });

/** A microservice with one `@EventPattern('OrderChanged')`. Resolves to the list of what that gets. */
async function startNest(t, from) {
  const received = [];
  class Orders {
    changed(data) {
      received.push(data);
    }
  }
  class App {}
  EventPattern('OrderChanged')(
    Orders.prototype,
    'changed',
    Object.getOwnPropertyDescriptor(Orders.prototype, 'changed'),
  );
  Controller()(Orders);
  Module({ controllers: [Orders] })(App);
  const app = await NestFactory.createMicroservice(App, { ...transportOf(from), logger: false });
  defer(t, () => app.close());
  await app.listen();
  return received;
}

test("NestJS gets each payload that is sent with format: 'nestjs', and drops a plain one", async (t) => {
  const [{ outbox, commit }, { from, sink }] = [await migratedOutbox(t), await openQueue(t)];
  const received = await startNest(t, from);
  await commit(event('a', 'plain'));
  await outbox.relay({ sink }).drain();

  const payloads = [{ id: 7, pattern: 'x', data: 'y' }, [1, 2], 'a "string"', 0, { nul: '\0' }];
  await commit(payloads.map((payload) => event('a', 1, { payload })));
  await outbox.relay({ sink: { ...sink, format: 'nestjs' } }).drain();
  await until(() => received.length >= payloads.length);
  assert.deepEqual(received, payloads);
});

test("bytes, which format: 'nestjs' cannot carry, become a dead event", async (t) => {
  const [{ outbox, commit }, { sink }] = [await migratedOutbox(t), await openQueue(t)];
  await commit(event('a', 1, { payload: Buffer.from([1]) }));
  await outbox.relay({ sink: { ...sink, format: 'nestjs' } }).drain();
  assert.equal((await outbox.list({ state: 'dead' }))[0].error.code, 'UNSENDABLE');
});

test("a consumer handles once what NestJS's client emits, with its id in the data or in the properties", async (t) => {
  const [{ outbox }, { from }] = [await migratedOutbox(t), await openQueue(t)];
  const handled = [];
  const consumer = outbox.consumer({
    from: { ...from, format: 'nestjs' },
    messageId: ({ payload }) => payload.eventId,
    handler: ({ id, type, payload }) => handled.push({ id, type, payload }),
    concurrency: 1,
  });
  defer(t, () => consumer.stop());
  await consumer.start();

  const client = ClientProxyFactory.create(transportOf(from));
  defer(t, () => client.close());
  const record = new RmqRecordBuilder({ total: 2 }).setOptions({ messageId: 'two' }).build();
  for (const _ of ['first', 'copy']) await lastValueFrom(client.emit('OrderCreated', { eventId: 'one' }));
  await lastValueFrom(client.emit({ cmd: 'pay' }, record));
  await until(() => handled.length >= 2);
  await consumer.stop();
  handled.sort((a, b) => a.id.localeCompare(b.id));
  assert.deepEqual(handled, [
    { id: 'one', type: 'OrderCreated', payload: { eventId: 'one' } },
    { id: 'two', type: '{"cmd":"pay"}', payload: { total: 2 } },
  ]);
});
