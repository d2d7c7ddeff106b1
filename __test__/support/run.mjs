// Runs the Node tests against one shared PostgreSQL, one shared RabbitMQ and one shared Kafka.
//
//   node __test__/support/run.mjs [--test-name-pattern=<regex>] [files]
//   node __test__/support/run.mjs --serve     start the servers for other runs to use, and wait

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync } from 'node:fs';
import { constants } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { startKafka } from './servers/kafka.mjs';
import { startPostgres } from './servers/postgres.mjs';
import { killTree } from './servers/process-tree.mjs';
import { startRabbitMq } from './servers/rabbitmq.mjs';
import { reapOnExit } from './servers/reaper.mjs';

const TEST_DIR = fileURLToPath(new URL('..', import.meta.url));
const SERVERS = { TEST_DATABASE_URL: startPostgres, TEST_AMQP_URL: startRabbitMq, TEST_KAFKA_BROKERS: startKafka };

// The library and the command fall back on these, so a test could otherwise reach a developer's real servers.
const AMBIENT_SETTINGS = /^(DATABASE_URL|AMQP_URL|KAFKA_BROKERS|PG.*|OUTBOX_.*)$/;

const { values: options, positionals: files } = parseArgs({
  allowPositionals: true,
  options: {
    serve: { type: 'boolean' },
    'test-name-pattern': { type: 'string', multiple: true },
    // Tests mostly wait, so more files run at once than a small machine has cores.
    'test-concurrency': { type: 'string', default: '3' },
    // Node 20 applies this to a whole file, not only to each test in it.
    'test-timeout': { type: 'string', default: '600000' },
  },
});
const { serve, ...testOptions } = options;

const servers = [];
let tests;

for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => exit(128 + constants.signals[signal]));

const urls = await startServers();
if (serve) printAndWait(urls);
else await exit(await runTests(urls));

async function startServers() {
  const entries = Object.entries(SERVERS).map(async ([variable, start]) => {
    if (process.env[variable] && !serve) return [variable, process.env[variable]];
    const server = await start();
    servers.push(server);
    return [variable, server.url ?? server.brokers];
  });
  return Object.fromEntries(await Promise.all(entries));
}

function printAndWait(urls) {
  for (const [variable, url] of Object.entries(urls)) console.log(`export ${variable}=${url}`);
  setInterval(() => {}, 60_000);
}

async function runTests(urls) {
  const flags = Object.entries(testOptions).flatMap(([name, values]) =>
    [values].flat().map((value) => `--${name}=${value}`),
  );
  const inherited = Object.entries(process.env).filter(([name]) => !AMBIENT_SETTINGS.test(name));
  const args = ['--test', '--test-reporter=spec', ...flags, ...(files.length > 0 ? files : allTestFiles())];
  tests = spawn(process.execPath, args, { env: { ...Object.fromEntries(inherited), ...urls }, stdio: 'inherit' });
  const spare = reapOnExit({ pid: tests.pid, signal: 'SIGKILL' });
  const [code] = await once(tests, 'exit');
  spare();
  tests = undefined;
  return code ?? 1;
}

function allTestFiles() {
  return readdirSync(TEST_DIR, { recursive: true })
    .filter((path) => path.endsWith('.test.mjs') && !path.includes('node_modules'))
    .sort()
    .map((path) => join(TEST_DIR, path));
}

/** Only for promptness: after a throw or a SIGKILL, and for a server that is still starting, the reaper does the same. */
async function exit(code) {
  process.exitCode ??= code;
  if (tests) await killTree(tests.pid);
  await Promise.all(servers.map((server) => server.stop()));
  process.exit();
}
