// Real TLS, on servers of this file's own whose certificates come from a private CA.

import assert from 'node:assert/strict';
import { createPrivateKey } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { after, test } from 'node:test';
import { event, migratedOutbox, openOutbox, openPool } from './support/fixture.mjs';
import { runScript } from './support/node-script.mjs';
import { assertRoundTrip, outboxError, ROUND_TRIP_SCRIPT } from './support/outbox-checks.mjs';
import { makeCertificates } from './support/servers/certificates.mjs';
import { startPostgres } from './support/servers/postgres.mjs';
import { startRabbitMq } from './support/servers/rabbitmq.mjs';
import { openRabbitMq } from './support/sinks/rabbitmq.mjs';

const files = await makeCertificates({ clientName: 'by_certificate' });
const [ca, otherCa, cert, key] = [files.ca, files.otherCa, files.client.cert, files.client.key].map((path) =>
  readFileSync(path, 'utf8'),
);
const passphrase = 'open sesame';
const encryptedKey = createPrivateKey(key).export({ type: 'pkcs8', format: 'pem', cipher: 'aes-256-cbc', passphrase });

// Neither database lets anybody in without TLS.
const hba = ['hostssl all by_certificate 127.0.0.1/32 cert', 'hostssl all all 127.0.0.1/32 scram-sha-256'];
const servers = await Promise.all([
  startPostgres({ tls: files.server, hba }),
  startPostgres({ tls: files.wrongName, hba }),
  startRabbitMq({ tls: files.server }),
]);
const [postgres, misnamedPostgres, rabbitMq] = servers;
after(() => Promise.all(servers.map((server) => server.stop())));

const amqpsUrl = (host = '127.0.0.1') => `amqps://guest:guest@${host}:${rabbitMq.tlsPort}`;
const byUrl = (server, query) => ({ connectionString: `${server.url}?${new URLSearchParams(query)}` });
const byOptions = (server, ssl) => ({ connectionString: server.url, ssl });
const asCertificateUser = (ssl) => {
  return { host: postgres.host, port: postgres.port, user: 'by_certificate', database: 'postgres', ssl };
};

test('PostgreSQL: TLS settings that pg accepts work for the relay', async (t) => {
  await openPool(t, byOptions(postgres, { ca })).query('CREATE ROLE by_certificate LOGIN SUPERUSER');
  const sslrootcert = files.ca;
  const clientFiles = { user: 'by_certificate', sslcert: files.client.cert, sslkey: files.client.key };
  const cases = {
    'a private CA': byOptions(postgres, { ca }),
    'a list of CAs, as Buffers': byOptions(postgres, { ca: [otherCa, ca].map((pem) => Buffer.from(pem)) }),
    'verify-full with sslrootcert': byUrl(postgres, { sslmode: 'verify-full', sslrootcert }),
    'a host name': byOptions({ url: postgres.url.replace('127.0.0.1', 'localhost') }, { ca }),
    'no-verify, with any certificate': byUrl(misnamedPostgres, { sslmode: 'no-verify' }),
    'rejectUnauthorized: false': byOptions(misnamedPostgres, { rejectUnauthorized: false }),
    "libpq's require, which does not verify": byUrl(misnamedPostgres, { uselibpqcompat: true, sslmode: 'require' }),
    'verify-ca, with any name': byUrl(misnamedPostgres, { uselibpqcompat: true, sslmode: 'verify-ca', sslrootcert }),
    'a servername': byOptions(misnamedPostgres, { ca, servername: 'wrong-name.invalid' }),
    'a client certificate': asCertificateUser({ ca, cert, key }),
    'a client certificate with an encrypted key': asCertificateUser({ ca, cert, key: encryptedKey, passphrase }),
    'sslcert and sslkey': byUrl(postgres, { sslmode: 'verify-full', sslrootcert, ...clientFiles }),
  };
  for (const [name, options] of Object.entries(cases)) {
    await t.test(name, async (t) => {
      const { outbox } = openOutbox(t, { pool: openPool(t, options) });
      await outbox.migrate();
      await assertRoundTrip(outbox);
    });
  }
});

test('PostgreSQL: what pg refuses makes start reject', async (t) => {
  const verifyCa = { uselibpqcompat: true, sslmode: 'verify-ca' };
  const cases = {
    'an unknown CA': [byOptions(postgres, true), /certificate/],
    'a wrong CA': [byOptions(postgres, { ca: otherCa }), /certificate/],
    'a wrong CA under verify-ca': [byUrl(postgres, { ...verifyCa, sslrootcert: files.otherCa }), /certificate/],
    'a wrong name': [byOptions(misnamedPostgres, { ca }), /mismatch/],
    'no client certificate': [asCertificateUser({ ca }), /client certificate/],
    'no TLS': [byOptions(postgres, false), /encryption/],
  };
  for (const [name, [options, pattern]] of Object.entries(cases)) {
    await t.test(name, async (t) => {
      const pool = openPool(t, options);
      await assert.rejects(pool.query('SELECT'));
      const relay = openOutbox(t, { pool }).outbox.relay({ sink: { type: 'handler', publish() {} } });
      await assert.rejects(relay.start(), outboxError('DATABASE_REFUSED', pattern));
    });
  }
});

test('RabbitMQ: events are delivered over amqps', async (t) => {
  const { sink, received, settled } = await openRabbitMq(t, { url: rabbitMq.url });
  const { outbox, commit } = await migratedOutbox(t);
  const cases = {
    'a private CA': { tls: { ca } },
    'a host name': { url: amqpsUrl('localhost'), tls: { ca } },
    'a client certificate': { tls: { ca, cert, key: encryptedKey, passphrase } },
    'rejectUnauthorized: false': { tls: { rejectUnauthorized: false } },
    'the name check turned off': { tls: { ca, servername: 'wrong-name.invalid', checkServerIdentity() {} } },
  };
  for (const [name, options] of Object.entries(cases)) {
    await t.test(name, async () => {
      // Many TLS records long.
      const payload = Buffer.alloc(300_000, name);
      await commit(event('a', 1, { payload }));
      await outbox.relay({ sink: { ...sink, url: amqpsUrl(), ...options } }).drain();
      await settled();
      assert(received.at(-1).body.equals(payload));
    });
  }
});

test('RabbitMQ: a certificate that cannot be trusted makes start reject', async (t) => {
  const { outbox } = await migratedOutbox(t);
  const notForClients = { cert: readFileSync(files.server.cert), key: readFileSync(files.server.key) };
  const cases = {
    'an unknown CA': [undefined, /certificate/],
    'a wrong CA': [{ ca: otherCa }, /certificate/],
    'a wrong name': [{ ca, servername: 'wrong-name.invalid' }, /mismatch/],
    'a client certificate that the broker does not accept': [{ ca, ...notForClients }, /certificate/],
  };
  for (const [name, [tls, pattern]] of Object.entries(cases)) {
    const relay = outbox.relay({ sink: { type: 'rabbitmq', url: amqpsUrl(), tls } });
    await t.test(name, () => assert.rejects(relay.start(), outboxError('BROKER_REFUSED', pattern)));
  }
});

test('NODE_EXTRA_CA_CERTS reaches both connections', async (t) => {
  const env = { DATABASE_URL: postgres.url, PGSSLMODE: 'verify-full', AMQP_URL: amqpsUrl() };
  const { stdout } = await runScript(t, ROUND_TRIP_SCRIPT, { ...env, NODE_EXTRA_CA_CERTS: files.ca });
  assert.equal(stdout, 'delivered 1\n');
});
