import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { emptyDatabase, openOutbox, uniqueName } from '../support/fixture.mjs';
import { createRole } from '../support/outbox-checks.mjs';
import { startProxy } from '../support/proxy.mjs';
import { NO_RETRIES, scriptedSink, spread } from '../support/scripted.mjs';
import { openRabbitMq } from '../support/sinks/rabbitmq.mjs';
import { until } from '../support/until.mjs';
import { deadLetter } from './dead-letter.mjs';
import { operated, stuckOrder } from './scenario.mjs';

async function assertFinds(outbox, check, level, pattern, options) {
  const findings = await outbox.doctor(options);
  const found = findings.find((finding) => finding.check === check);
  assert.equal(found?.level, level, JSON.stringify(findings));
  assert(found.remedy, 'it has a remedy');
  assert.match(`${found.message} ${found.remedy}`, pattern);
}

async function unreachable(t, url) {
  const proxy = await startProxy(url);
  t.after(proxy.stop);
  proxy.refuse();
  return proxy.url;
}

describe('the doctor', { concurrency: 3 }, () => {
  test('passes a sound set-up, and fails on a backlog with no relay', async (t) => {
    const { sink } = await openRabbitMq(t);
    const { json, launch, write } = await operated(t);
    const args = ['doctor', '--amqp-url', sink.url, '--exchange', sink.exchange];
    const passed = (await json(...args)).filter(({ level }) => level === 'ok').map(({ check }) => check);
    assert.deepEqual(passed, ['schema', 'rights', 'events', 'slots', 'vacuum', 'broker', 'exchange']);
    await write('a:1');
    const { code, stdout } = await launch(args).ended;
    assert.match(stdout, /failure +relay +No relay is running.*\n +→ .*pg-outbox-relay relay/);
    assert.equal(code, 1);
  });

  test('finds a missing schema, and an unreachable database', async (t) => {
    const { url } = await emptyDatabase(t);
    await assertFinds(openOutbox(t, { connectionString: url }).outbox, 'schema', 'failure', /migrate/);
    await assertFinds(
      openOutbox(t, { connectionString: await unreachable(t, url) }).outbox,
      'database',
      'failure',
      /./,
    );
  });

  test('gives the GRANT that a role lacks', async (t) => {
    const role = await createRole(t);
    const { url } = await operated(t);
    await assertFinds(openOutbox(t, { connectionString: role.login(url) }).outbox, 'rights', 'failure', /GRANT/);
  });

  test('finds an unreachable broker, refused credentials and a missing exchange, which it does not declare', async (t) => {
    const { outbox } = await operated(t);
    const url = process.env.TEST_AMQP_URL;
    const at = (url, exchange) => ({ sink: { type: 'rabbitmq', url, exchange } });
    await assertFinds(outbox, 'broker', 'warning', /AMQP_URL/);
    await assertFinds(outbox, 'broker', 'failure', /./, at(await unreachable(t, url)));
    await assertFinds(outbox, 'broker', 'failure', /refused/i, at(Object.assign(new URL(url), { password: 'x' }).href));
    const missing = at(url, uniqueName('missing'));
    for (const _ of [1, 2]) await assertFinds(outbox, 'exchange', 'warning', /does not exist/, missing);
  });

  test('reaches Kafka', async (t) => {
    const findings = await (await operated(t)).json('doctor', '--kafka-brokers', process.env.TEST_KAFKA_BROKERS);
    assert.equal(findings.find(({ check }) => check === 'broker').level, 'ok');
  });

  test('finds unroutable events', async (t) => {
    const { sink } = await openRabbitMq(t, { bindings: [] });
    const { outbox, write, start, reaches } = await operated(t);
    await write('a:1');
    await start({ sink, ...NO_RETRIES });
    await reaches({ retrying: 1 });
    await assertFinds(outbox, 'unroutable', 'failure', /bind/i);
  });

  test('finds retrying events', async (t) => {
    const { outbox, write, start, reaches } = await operated(t);
    await write('a:1');
    await start({ sink: scriptedSink(() => Promise.reject(new Error('Too busy'))).sink, ...NO_RETRIES });
    await reaches({ retrying: 1 });
    await assertFinds(outbox, 'retrying', 'warning', /Too busy/);
  });

  test('finds dead events, and a pause', async (t) => {
    const { outbox, dead } = await stuckOrder(t);
    await assertFinds(outbox, 'dead', 'failure', new RegExp(`2 waiting behind.*show ${dead}`));
    await outbox.pause();
    await assertFinds(outbox, 'relay', 'warning', /pg-outbox-relay resume/);
  });

  test('finds a relay that cannot deliver', async (t) => {
    const url = await unreachable(t, process.env.TEST_AMQP_URL);
    const { outbox, start } = await operated(t);
    await start({ sink: { type: 'rabbitmq', url } });
    await until(async () => (await outbox.relays())[0]?.reason?.code === 'BROKER_UNAVAILABLE');
    await assertFinds(outbox, 'relay', 'failure', /Not delivering/);
  });

  test('finds relays that send one table to different sinks', async (t) => {
    const { outbox, start } = await operated(t);
    await start({ sink: (await openRabbitMq(t)).sink });
    await start({ sink: scriptedSink().sink });
    await until(async () => (await outbox.relays()).length === 2);
    await assertFinds(outbox, 'sink', 'failure', /the same sink/);
  });

  test('says of the relays what status says, and blames none for events that fail', async (t) => {
    const { outbox, json, write, start } = await operated(t);
    const finding = async () => (await outbox.doctor()).find(({ check }) => check === 'relay');
    const { level, title, detail } = (await json('status')).verdict;
    const idle = await finding();
    assert.deepEqual([idle.level, idle.message], [level, `${title}. ${detail}`]);

    await write(spread('a', 20));
    await start({ sink: scriptedSink(() => Promise.reject(new Error('Too busy'))).sink, ...NO_RETRIES });
    await until(async () => (await outbox.relays())[0]?.reason?.code === 'FAILING');
    assert.equal((await json('status')).verdict.title, 'Events are failing');
    assert.equal((await finding()).level, 'ok');
  });

  test('finds dead letters', async (t) => {
    await assertFinds((await deadLetter(t)).outbox, 'inbox', 'failure', /list --inbox/);
  });

  test('finds an abandoned slot', async (t) => {
    const { outbox, sql, name } = await operated(t);
    await sql("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", [name]);
    await assertFinds(outbox, 'slots', 'warning', new RegExp(`slot drop ${name}`));
    assert.deepEqual([await outbox.dropSlot(name), await outbox.dropSlot(name)], [true, false]);
  });

  test('finds an old transaction, and says how to end it', async (t) => {
    const { url, name, sql, begin } = await operated(t);
    // A transaction cannot be made older, so the doctor is given a later clock.
    await sql(`CREATE FUNCTION public.now() RETURNS timestamptz RETURN pg_catalog.now() + interval '10 minutes';
               ALTER DATABASE ${name} SET search_path = public, pg_catalog`);
    const old = await begin('ISOLATION LEVEL REPEATABLE READ');
    await old.query('SELECT FROM outbox');
    const remedy = new RegExp(`10 minutes.*pg_terminate_backend\\(${old.processID}\\)`);
    await assertFinds(openOutbox(t, { connectionString: url }).outbox, 'vacuum', 'warning', remedy);
  });
});
