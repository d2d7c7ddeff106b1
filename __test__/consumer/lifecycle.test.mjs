import assert from 'node:assert/strict';
import { it } from 'node:test';
import { emptyDatabase, openOutbox } from '../support/fixture.mjs';
import { outboxError } from '../support/outbox-checks.mjs';
import { until } from '../support/until.mjs';
import { gate, onEveryInlet, record, recordAndReply, series, spread } from './scenario.mjs';

onEveryInlet('starting and stopping', (open) => {
  it('a second consumer that joins and leaves under load loses nothing and repeats nothing', async (t) => {
    const { send, start, acknowledged, effects, replies, letters, url } = await open(t, { partitions: 4 });
    const names = [];
    async function loadUntil(condition) {
      await until(async () => {
        const batch = spread(`batch${names.length}-`, 20);
        names.push(...batch);
        await send(batch, batch.slice(0, 5));
        return condition();
      });
    }
    const handled = [0, 0];
    const counted = (index) => ({
      prefetch: 20,
      handler(message, context) {
        handled[index] += 1;
        return recordAndReply(message, context);
      },
    });

    await start(counted(0));
    await loadUntil(() => handled[0] > 0);
    for (let visit = 0; visit < 2; visit++) {
      const before = handled[1];
      const second = await start(counted(1), openOutbox(t, { connectionString: url }).outbox);
      await loadUntil(() => handled[1] > before + 10);
      await Promise.all([second.stop(), loadUntil(() => true)]);
    }
    await acknowledged();

    assert.deepEqual((await effects()).sort(), names.toSorted());
    assert.deepEqual(replies().sort(), names.toSorted());
    assert.deepEqual(await letters(), []);
  });

  it('stop lets a running handler finish and sends its event, and leaves the rest to the next start', async (t) => {
    const { send, start, acknowledged, unacknowledged, effects, replies, warnings } = await open(t);
    const held = gate(t);
    const begun = [];
    await send(series('a', 3));
    const consumer = await start({
      async handler(message, context) {
        begun.push(message.id);
        await held.opened;
        await recordAndReply(message, context);
      },
    });
    await until(() => begun.length > 0);
    const stopped = consumer.stop({ timeoutMs: 60_000 });
    await until(() => !consumer.health().alive);
    held.open();
    await stopped;
    assert.deepEqual([await effects(), replies()], [['a:1'], ['a:1']]);
    await until(async () => (await unacknowledged()) === 2);

    await consumer.start();
    await acknowledged();
    assert.deepEqual(begun, series('a', 3));
    assert.deepEqual(warnings, []);
  });

  it('stop gives up on a hung handler at its time-out, and that commits nothing', async (t) => {
    const { send, start, acknowledged, effects, warnings } = await open(t);
    const held = gate(t);
    let signal;
    await send('a:1');
    const consumer = await start({
      timeoutMs: 600_000,
      async handler(_, context) {
        await record({ id: 'abandoned' }, context);
        signal = context.signal;
        await held.opened;
      },
    });
    await until(() => signal);
    await consumer.stop({ timeoutMs: 50 });
    assert(signal.aborted);
    await until(() => warnings.some((line) => line.includes('STOP_TIMEOUT')));

    held.open();
    await start();
    await acknowledged();
    assert.deepEqual(await effects(), ['a:1']);
  });

  it('a consumer keeps Node alive, and after stop Node exits unaided', async (t) => {
    const { send, spawn, acknowledged } = await open(t);
    const child = spawn('consumer-process.mjs', {});
    await until(() => child.said('started').length > 0);
    await send('a:1');
    await acknowledged();
    child.signal('SIGTERM');

    assert.equal((await child.exited).stderr, '');
    assert.deepEqual(child.said('published'), ['a:1']);
  });

  it('start and stop may be repeated, and closing the outbox stops its consumer', async (t) => {
    const { start, outbox } = await open(t);
    const consumer = await start();
    await Promise.all([consumer.start(), consumer.stop(), consumer.stop(), consumer.start()]);
    await until(() => consumer.health().delivering);

    await outbox.close();
    assert.equal(consumer.health().reason.code, 'STOPPED');
    await assert.rejects(consumer.start(), outboxError('CLOSED'));
  });

  it('start rejects without the schema, takes no message, and works after a migration', async (t) => {
    const { send, from, acknowledged } = await open(t);
    const { outbox } = openOutbox(t, { pool: (await emptyDatabase(t)).pool });
    const seen = [];
    const consumer = outbox.consumer({ from, handler: ({ id }) => seen.push(id) });
    await send('a:1');
    await assert.rejects(consumer.start(), outboxError('SCHEMA_MISSING', /migrate/));

    await outbox.migrate();
    await consumer.start();
    await acknowledged();
    assert.deepEqual(seen, ['a:1']);
  });
});

it("a consumer refuses by name the relay's options that it could not follow", (t) => {
  const { outbox } = openOutbox(t, { connectionString: process.env.TEST_DATABASE_URL });
  const options = { from: { type: 'rabbitmq', url: process.env.TEST_AMQP_URL, queue: 'unused' }, handler() {} };
  const refused = { source: { type: 'wal', table: 'other', columns: 'classic' }, logger: console, sink: {} };
  for (const [name, value] of Object.entries(refused)) {
    const make = () => outbox.consumer({ ...options, relay: { [name]: value } });
    assert.throws(make, outboxError('INVALID_OPTION', new RegExp(`options.relay.${name}`)));
  }
  outbox.consumer({ ...options, relay: { source: 'wal' } });
});
