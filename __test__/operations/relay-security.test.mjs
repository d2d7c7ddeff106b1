// The stand-alone relay's TLS and SASL settings, on brokers of this file's own.

import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { uniqueName } from '../support/fixture.mjs';
import { idsOfRecords, openKafkaClient } from '../support/kafka-client.mjs';
import { idsOf } from '../support/outbox-checks.mjs';
import { makeCertificates } from '../support/servers/certificates.mjs';
import { startKafka } from '../support/servers/kafka.mjs';
import { startRabbitMq } from '../support/servers/rabbitmq.mjs';
import { openRabbitMq } from '../support/sinks/rabbitmq.mjs';
import { operated, tempFile } from './scenario.mjs';

const password = uniqueName('password');
const files = await makeCertificates();
const [kafka, rabbitMq] = await Promise.all([
  startKafka({ tls: files.server, scram: { app: password } }),
  startRabbitMq({ tls: files.server }),
]);
after(() => Promise.all([kafka.stop(), rabbitMq.stop()]));

const config = (t, tls) => ['--config', tempFile(t, 'relay.json', JSON.stringify({ sink: { tls } }))];

test('the command reaches Kafka by TLS and SASL, and refuses a wrong password or an unknown CA', async (t) => {
  const client = await openKafkaClient(t, kafka.brokers);
  const topic = await client.createTopic();
  const { write, launch, refused } = await operated(t);
  const login = ['--sasl-mechanism', 'scram-sha-512', '--sasl-username', 'app'];
  const relay = ['relay', '--once', '--kafka-brokers', kafka.secureBrokers, '--topic', topic, ...login];
  const [trusting, env] = [['--ca-file', files.ca], { OUTBOX_SASL_PASSWORD: password }];

  const ids = [];
  for (const tls of [trusting, ['--kafka-tls', ...config(t, { caFile: files.ca })]]) {
    ids.push(...(await write('a:1')));
    const { code, stderr } = await launch([...relay, ...tls], env).ended;
    assert.equal(code, 0, stderr);
  }
  assert.deepEqual(idsOfRecords(await client.readAll(topic)), ids);

  await write('a:2');
  await refused([...relay, '--kafka-tls'], /certificate.*BROKER_REFUSED/, 1, env);
  const error = await refused([...relay, ...trusting], /authentication/i, 1, { OUTBOX_SASL_PASSWORD: 'hunter2' });
  assert.doesNotMatch(error, /hunter2/);
});

test('the command reaches RabbitMQ by TLS, and refuses a certificate from another CA', async (t) => {
  const { sink, received, settled } = await openRabbitMq(t, { url: rabbitMq.url });
  const { write, run, refused } = await operated(t);
  const url = `amqps://guest:guest@127.0.0.1:${rabbitMq.tlsPort}`;
  const relay = ['relay', '--once', '--amqp-url', url, '--exchange', sink.exchange];
  const withClient = config(t, { caFile: files.ca, certFile: files.client.cert, keyFile: files.client.key });

  const ids = [];
  for (const tls of [['--ca-file', files.ca], withClient]) {
    ids.push(...(await write('a:1')));
    await run(...relay, ...tls);
  }
  await settled();
  assert.deepEqual(idsOf(received), ids);

  await write('a:2');
  await refused([...relay, '--ca-file', files.otherCa], /certificate.*BROKER_REFUSED/, 1);
});
