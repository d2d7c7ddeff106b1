// Several consumers on one table, and what each must leave to the others.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { PermanentError } from 'pg-outbox-relay';
import { event } from '../support/fixture.mjs';
import { openKafka } from '../support/inlets/kafka.mjs';
import { openRabbitMq } from '../support/inlets/rabbitmq.mjs';
import { outboxError } from '../support/outbox-checks.mjs';
import { until } from '../support/until.mjs';
import { message, record, recordAndReply, reply, scenario } from './scenario.mjs';

const refuse = () => Promise.reject(new PermanentError('no'));

test('a letter goes back to a consumer of its own broker and topic, though others have the same name', async (t) => {
  const [rabbitMq, charges, refunds] = await Promise.all([openRabbitMq(t), openKafka(t), openKafka(t)]);
  const { start, outbox, letters } = await scenario(t, rabbitMq);
  const inlets = Object.entries({ rabbitMq, charges, refunds }).map(([name, { from, send }]) => ({
    name,
    send,
    from: from.type === 'kafka' ? { ...from, groupId: rabbitMq.queue } : from,
  }));
  for (const [index, { name, from, send }] of inlets.entries()) {
    await send([message(`${name}:1`, { headers: { destination: charges.topic, odd: '\0 \\u0000' } })]);
    const consumer = await start({ from, handler: refuse });
    await until(async () => (await letters()).length > index);
    await consumer.stop();
  }

  assert.equal(await outbox.inbox.retry({ state: 'dead' }), 3);
  const runs = [];
  for (const [index, { name, from }] of inlets.entries()) {
    const consumer = await start({ from, handler: ({ id }) => runs.push(`${name} ran ${id}`) });
    await until(() => runs.length > index);
    await consumer.stop();
  }
  assert.deepEqual(runs, ['rabbitMq ran rabbitMq:1', 'charges ran charges:1', 'refunds ran refunds:1']);
});

test('an id that has letters in two queues is discarded only with its queue', async (t) => {
  const [mail, ledger] = await Promise.all([openRabbitMq(t), openRabbitMq(t)]);
  const { start, outbox, letters } = await scenario(t, mail);
  for (const { from, send, acknowledged } of [mail, ledger]) {
    await start({ from, handler: refuse });
    await send([message('a:1')]).then(acknowledged);
  }
  await assert.rejects(outbox.inbox.discard({ id: 'a:1' }), outboxError('INVALID_OPTION', /several queues/));
  assert.equal(await outbox.inbox.discard({ id: 'a:1', queue: mail.queue }), 1);
  assert.deepEqual(await letters({ queue: ledger.queue }), ['a:1 dead']);
});

test('of two consumers with different default sinks, the second may receive but not send', async (t) => {
  const [rabbitMq, kafka] = await Promise.all([openRabbitMq(t), openKafka(t)]);
  const { start, send, sql, effects, untilEffects, warnings, letters } = await scenario(t, rabbitMq);
  const later = (each, context) => context.enqueue(reply(each, { deliverAt: new Date(Date.now() + 3_600_000) }));
  await start({ sink: undefined, handler: (each, context) => record(each, context).then(() => later(each, context)) });
  const runs = [];
  const handler = (each, context) => (runs.push(each.id) === 1 ? record : recordAndReply)(each, context);
  await start({ from: kafka.from, sink: undefined, handler });
  await send('a:1');
  await untilEffects(1);

  await kafka.send([message('k:1'), message('k:2')]);
  await until(() => warnings.some((warning) => /INVALID_OPTION.*the same sink/.test(warning)));
  assert.deepEqual([await effects(), await letters(), runs], [['a:1', 'k:1'], [], ['k:1', 'k:2']]);
  assert.equal((await sql('SELECT FROM outbox')).length, 1);
});

test("a consumer that only receives does not become a relay over another consumer's event", async (t) => {
  const { start, send, acknowledged, outbox, sql } = await scenario(t, await openRabbitMq(t));
  await outbox.transaction(({ enqueue }) => enqueue(event(1, 1)));
  await sql(`UPDATE outbox SET inbox_queue = 'another', inbox_message_id = 'x';
             INSERT INTO outbox_inbox VALUES ('another', 'x', '2000-01-01')`);
  const consumer = await start({ sink: undefined });
  await until(async () => (await sql('SELECT FROM outbox_inbox')).length === 0, 'its chores to be done');
  await send('a:1').then(acknowledged);
  await consumer.stop();
  assert.deepEqual(await sql('SELECT attempts, processed_at FROM outbox'), [{ attempts: 0, processed_at: null }]);
});

test("a consumer with no sink starts its relay for a handler's scheduled event", async (t) => {
  const { start, send, acknowledged, outbox, sink, sql, replies } = await scenario(t, await openRabbitMq(t));
  outbox.relay({ sink });
  await sql("INSERT INTO outbox_inbox VALUES ('old', 'x', '2000-01-01')");
  const handler = (each, { enqueue }) => enqueue(reply(each, { deliverAt: new Date(Date.now() + 3_600_000) }));
  const consumer = await start({ sink: undefined, handler });
  await until(async () => (await sql('SELECT FROM outbox_inbox')).length === 0, 'its chores to be done');
  await send('a:1').then(acknowledged);
  // Only a relay that is running makes a last pass as it stops.
  await outbox.transaction(({ enqueue }) => enqueue(reply({ id: 'plain', aggregateId: 'b' })));
  await consumer.stop();
  assert.deepEqual(replies(), ['plain']);
});

test('two consumers may reach one broker with different settings, and both send', async (t) => {
  const [one, other] = await Promise.all([openRabbitMq(t), openRabbitMq(t)]);
  const { start, effects, untilEffects } = await scenario(t, one);
  for (const [index, { from, send }] of [one, other].entries()) {
    const url = `${process.env.TEST_AMQP_URL}?heartbeat=${20 + index}`;
    await start({ from: { ...from, url }, sink: undefined, handler: recordAndReply });
    await send([message(`a:${index}`)]);
    await untilEffects(index + 1);
  }
  assert.deepEqual(await effects(), ['a:0', 'a:1']);
});

test('the doctor finds a letter that no consumer takes up', async (t) => {
  const { start, send, acknowledged, outbox, sql } = await scenario(t, await openRabbitMq(t));
  const consumer = await start({ handler: refuse });
  await send('a:1').then(acknowledged);
  await consumer.stop();
  await sql("UPDATE outbox_letters SET retry_at = now() - interval '1 hour'");
  assert.match((await outbox.doctor()).find(({ check }) => check === 'inbox').message, /no consumer/);
});
