import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { emptyDatabase } from '../support/fixture.mjs';
import { startProxy } from '../support/proxy.mjs';
import { nameOf } from '../support/scripted.mjs';
import { openKafka } from '../support/sinks/kafka.mjs';
import { openRabbitMq } from '../support/sinks/rabbitmq.mjs';
import { until } from '../support/until.mjs';
import { commandOn, operated, tempFile } from './scenario.mjs';

const INSERT = `INSERT INTO outbox (aggregate_type, aggregate_id, type, payload) VALUES ('Order', 'a', 'Made', '{"n":1}')`;
const METRICS_URL = /http:\S+metrics/;

describe('the stand-alone relay', { concurrency: 3 }, () => {
  test('set by variables, it migrates, serves its probes, and delivers what is committed before SIGTERM', async (t) => {
    const { sink, received, settled } = await openRabbitMq(t);
    const { url, sql } = await emptyDatabase(t);
    const env = { AMQP_URL: sink.url, OUTBOX_EXCHANGE: sink.exchange, OUTBOX_MIGRATE: 'true', OUTBOX_LISTEN: '0' };
    const file = tempFile(t, 'relay.yaml', 'intervalMs: 3600000');
    const relay = commandOn(t, url).launch(['relay'], { ...env, OUTBOX_CONFIG: file, OUTBOX_SINK: '' });
    const metrics = await relay.said(METRICS_URL);
    assert.match(await (await fetch(metrics)).text(), /^outbox_database_up\S+ 1$/m);
    for (const probe of ['healthz', 'readyz']) await until(async () => (await fetch(new URL(probe, metrics))).ok);
    await sql(INSERT);
    assert.equal((await relay.terminate()).code, 0);
    await settled();
    assert.deepEqual(received.map(nameOf), ['a:1']);
  });

  test('while the broker is away it is alive and not ready', async (t) => {
    const proxy = await startProxy(process.env.TEST_AMQP_URL);
    t.after(proxy.stop);
    proxy.refuse();
    const { launch } = await operated(t);
    const relay = launch(['relay', '--amqp-url', proxy.url, '--listen', '0']);
    const metrics = await relay.said(METRICS_URL);
    assert.equal((await fetch(new URL('healthz', metrics))).status, 200);
    assert.equal((await fetch(new URL('readyz', metrics))).status, 503);
    assert.equal((await relay.terminate()).code, 0);
  });

  test('a flag counts before a variable, and a variable before the file', async (t) => {
    const { sink, received } = await openRabbitMq(t);
    const { launch, write } = await operated(t);
    const lines = ['\ufeffsink:', `  url: ${sink.url}`, '  exchange: file', '  routingKey: file', '  format: nestjs'];
    const file = tempFile(t, 'relay.yaml', lines.join('\r\n'));
    await write('a:1');
    const env = { OUTBOX_EXCHANGE: sink.exchange, OUTBOX_ROUTING_KEY: 'variable' };
    const { stdout } = await launch(['relay', '--once', '-c', file, '--routing-key', 'flag'], env).ended;
    assert.match(stdout, /Delivered 1 event;/);
    const { fields, body } = await until(() => received[0]);
    assert.deepEqual([fields.routingKey, JSON.parse(body).pattern], ['flag', 'OrderChanged']);
  });

  test('set by a JSON file, it is woken by the WAL and sends to Kafka', async (t) => {
    const { sink, received } = await openKafka(t);
    const { launch, sql } = await operated(t);
    const relay = launch(['relay', '--config', tempFile(t, 'relay.json', JSON.stringify({ source: 'wal', sink }))]);
    await relay.said(/Relaying to kafka/);
    await sql(INSERT);
    assert.equal(nameOf(await until(() => received[0])), 'a:1');
    assert.equal((await relay.terminate()).code, 0);
  });

  test('set by a file, it streams a table, whose slot the doctor finds and slot drop removes', async (t) => {
    const { sink, received } = await openRabbitMq(t);
    const { name, launch, sql, run, outbox } = await operated(t);
    await sql(`CREATE TABLE audit (id int PRIMARY KEY, body jsonb); INSERT INTO audit VALUES (7, '{}')`);
    const source = { table: 'audit', columns: { id: 'id', payload: 'body' }, slot: name, backfill: true };
    const file = tempFile(t, 'relay.json', JSON.stringify({ source }));
    const relay = launch(['relay', '-c', file, '--amqp-url', sink.url, '--exchange', sink.exchange]);
    assert.equal((await until(() => received[0])).id, '7');
    assert.equal((await relay.terminate()).code, 0);

    const finding = await until(async () => (await outbox.doctor()).find(({ slot }) => slot === name));
    assert.match(finding.remedy, new RegExp(`slot drop ${name}`));
    const { code, stdout, stderr } = await launch(['slot', 'drop', name]).ended;
    assert.match(stdout + stderr, new RegExp(`^Nobody reads the slot ${name}.*\n.*--yes`));
    assert.equal(code, 1);
    await run('slot', 'drop', name, '--yes');
    assert.deepEqual(await sql('SELECT FROM pg_replication_slots WHERE slot_name = $1', [name]), []);
  });

  test('settings that are unknown, ambiguous or malformed are refused by name', async (t) => {
    const { refused } = await operated(t);
    const withFile = (text) => ['relay', '--config', tempFile(t, 'relay.yaml', text)];
    const both = { AMQP_URL: process.env.TEST_AMQP_URL, KAFKA_BROKERS: process.env.TEST_KAFKA_BROKERS };
    await refused(['relay'], /Choose one with --sink/, 2, both);
    await refused(['relay', '--sink', 'kafka', '--exchange', 'x'], /--exchange does not apply to kafka/, 2, both);
    await refused(withFile('max_attempts: 3'), /Did you mean maxAttempts/, 2);
    await refused(withFile('batchSize: 0'), /batchSize must be/, 2, { AMQP_URL: both.AMQP_URL });
    await refused(['status', '-c', tempFile(t, 'relay.yaml', 'tabel: other')], /no field "tabel"/, 2);
    assert.doesNotMatch(await refused(withFile('table: a\ntable: secret'), /line 2/, 2), /secret/);
  });
});
