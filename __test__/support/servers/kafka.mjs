import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { findServer } from './install.mjs';
import { findJars } from './maven.mjs';
import { freePort, LOOPBACK } from './ports.mjs';
import { Sandbox } from './sandbox.mjs';

const VERSION = process.env.TEST_KAFKA_VERSION || '4.1.2';
const ARTIFACTS = [
  `org.apache.kafka:kafka_2.13:${VERSION}`,
  `org.apache.kafka:kafka-tools:${VERSION}`,
  // Without a logger, a node that cannot start does not say why.
  'org.slf4j:slf4j-api:2.0.17',
  'org.slf4j:slf4j-simple:2.0.17',
];

// A test's JVM lives too briefly to repay the optimising compiler or a concurrent collector.
const FRUGAL_JVM = ['-Xmx512m', '-XX:TieredStopAtLevel=1', '-XX:+UseSerialGC'];
const FAST_JVM = ['-Xms1g', '-Xmx1g', '-XX:+UseG1GC', '-XX:MaxGCPauseMillis=20'];
const COMMON_JVM = ['-XX:-UsePerfData', '-Dorg.slf4j.simpleLogger.defaultLogLevel=warn'];

// Length, API key, version, correlation id, no client id, no topics, and no creating of them.
const METADATA_REQUEST = Buffer.from(
  ['0000000f', '0003', '0004', '00000001', 'ffff', '00000000', '00'].join(''),
  'hex',
);

const ONE_NODE = {
  'process.roles': 'broker,controller',
  'node.id': 1,
  'controller.listener.names': 'CONTROLLER',
  'inter.broker.listener.name': 'PLAINTEXT',
  'listener.security.protocol.map': 'CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SECURE:SASL_SSL',
  'offsets.topic.replication.factor': 1,
  'offsets.topic.num.partitions': 1,
  'group.initial.rebalance.delay.ms': 0,
  'group.min.session.timeout.ms': 1_000,
  'log.cleaner.dedupe.buffer.size': 2 << 20,
  // A node that stalls for this long fences itself.
  'broker.session.timeout.ms': 60_000,
  'broker.heartbeat.interval.ms': 300,
};

const FRUGAL_NODE = {
  'num.network.threads': 1,
  'num.io.threads': 2,
  'background.threads': 2,
  'log.index.size.max.bytes': 1 << 20,
};

/** Resolves to the `java` program and the arguments that run a class of Apache Kafka's, which is to follow them. */
export async function kafkaJvm(flags = FRUGAL_JVM) {
  const programs = await findServer('java');
  const classPath = await findJars(`kafka-${VERSION}`, ARTIFACTS);
  return { ...programs, java: join(programs.binDir, 'java'), args: [...flags, ...COMMON_JVM, '-cp', classPath] };
}

/**
 * Starts a throwaway node in KRaft mode. `config` is server.properties keys, and `fast` is for measuring.
 *
 * `brokers` is always open to anyone. With `tls`, which is `{ cert, key }` as file paths, `secureBrokers` takes the
 * users in `scram`, `{ name: password }`, over TLS, by SCRAM-SHA-256, SCRAM-SHA-512 and PLAIN.
 */
export async function startKafka({ config, tls, scram = {}, fast = false } = {}) {
  const jvm = await kafkaJvm(fast ? FAST_JVM : FRUGAL_JVM);
  return Sandbox.create('kafka', jvm, async (sandbox) => {
    const address = async () => `${LOOPBACK}:${await freePort()}`;
    const [brokers, controller, secureBrokers] = [await address(), await address(), tls && (await address())];
    const listeners = `PLAINTEXT://${brokers}${tls ? `,SECURE://${secureBrokers}` : ''}`;
    const settings = {
      ...ONE_NODE,
      ...(!fast && FRUGAL_NODE),
      listeners: `${listeners},CONTROLLER://${controller}`,
      'advertised.listeners': listeners,
      'controller.quorum.voters': `1@${controller}`,
      'log.dirs': sandbox.path('data'),
      ...(tls && secureListener(sandbox, tls, scram)),
      ...config,
    };
    const configLines = Object.entries(settings).map(([name, value]) => `${name}=${value}`);
    const configFile = sandbox.write('server.properties', configLines);
    // The compression libraries unpack themselves into the temporary folder.
    const args = [...jvm.args, `-Djava.io.tmpdir=${sandbox.dir}`];

    const users = Object.entries(scram).flatMap(([name, password]) =>
      [256, 512].map((bits) => `--add-scram=SCRAM-SHA-${bits}=[name=${name},password=${password}]`),
    );
    const format = ['format', `--config=${configFile}`, `--cluster-id=${randomBytes(16).toString('base64url')}`];
    await sandbox.run('java', [...args, 'kafka.tools.StorageTool', ...format, ...users]);

    let node;
    async function start() {
      if (node?.isRunning) return;
      const isReady = () => listsItself(brokers);
      node = await sandbox.launch('java', [...args, 'kafka.Kafka', configFile], { isReady });
    }
    await start();

    return {
      brokers,
      secureBrokers,
      version: VERSION,
      start,
      pid: () => node.pid,
      kill: () => node.end('SIGKILL'),
      stop: () => sandbox.destroy(),
    };
  });
}

function secureListener(sandbox, { cert, key }, users) {
  const keyAndCertificate = [key, cert].map((path) => readFileSync(path, 'utf8'));
  const login = (module, options = '') => `org.apache.kafka.common.security.${module} required ${options};`;
  const passwords = Object.entries(users).map(([name, password]) => `user_${name}="${password}"`);
  return {
    'ssl.keystore.type': 'PEM',
    'ssl.keystore.location': sandbox.write('keystore.pem', keyAndCertificate),
    'sasl.enabled.mechanisms': 'PLAIN,SCRAM-SHA-256,SCRAM-SHA-512',
    'listener.name.secure.plain.sasl.jaas.config': login('plain.PlainLoginModule', passwords.join(' ')),
    'listener.name.secure.scram-sha-256.sasl.jaas.config': login('scram.ScramLoginModule'),
    'listener.name.secure.scram-sha-512.sasl.jaas.config': login('scram.ScramLoginModule'),
  };
}

/** A node takes connections before it takes work. It is ready once it names itself as one of the cluster's brokers. */
async function listsItself(address) {
  const [host, port] = address.split(':');
  const socket = connect(Number(port), host);
  socket
    .on('end', () => socket.destroy(new Error('Closed')))
    .setTimeout(5_000, () => socket.destroy(new Error('Silent')));
  try {
    socket.write(METADATA_REQUEST);
    const [reply] = await once(socket, 'data');
    return reply.includes(host);
  } finally {
    socket.destroy();
  }
}
