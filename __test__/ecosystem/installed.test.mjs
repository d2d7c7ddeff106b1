// The packed tarball, installed in an empty folder outside the checkout, on a PATH that has no Rust.

import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { cp, mkdir, mkdtemp, readdir, readFile, rm, symlink, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, before, describe, test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { library, libraryPath } from '../integrations/libraries.mjs';
import { emptyDatabase, migratedOutbox } from '../support/fixture.mjs';
import { createRole } from '../support/outbox-checks.mjs';
import { findServer, which } from '../support/servers/install.mjs';
import { openRabbitMq } from '../support/sinks/rabbitmq.mjs';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));
const NEWEST_NODE = '26';
const PACKAGE = 'node_modules/pg-outbox-relay';
const BINARY = (await readdir(join(ROOT, 'native'))).find((file) => file.endsWith('.node'));
const PLATFORM = BINARY.split('.')[1];

const SCRIPTS = {
  'require.cjs': "require('./job.cjs')(require('pg-outbox-relay'), 'a');",
  'import.mjs': `import { createOutbox } from 'pg-outbox-relay';
    import job from './job.cjs';
    await job({ createOutbox }, 'a');`,
  'worker.cjs': "new (require('node:worker_threads').Worker)('./import.mjs');",
  'enqueue.cjs': `const outbox = require('pg-outbox-relay').createOutbox();
    outbox.transaction(({ enqueue }) => enqueue({ aggregateType: 'Order', aggregateId: 1, type: 'T', payload: 1 }));`,
  'dashboard.cjs': `const outbox = require('pg-outbox-relay').createOutbox();
    const dashboard = require('pg-outbox-relay/dashboard').createDashboard({ outbox, authorize: () => true });
    const server = require('node:http').createServer(dashboard).listen(0, '127.0.0.1', async () => {
      console.log(await (await fetch('http://127.0.0.1:' + server.address().port)).text());
      server.close().closeAllConnections();
    });`,
  'both.mjs': `import { createRequire } from 'node:module';
    import * as main from 'pg-outbox-relay';
    import * as testing from 'pg-outbox-relay/testing';
    const require = createRequire(import.meta.url);
    const differing = (imported, required) => Object.keys(required).filter((name) => imported[name] !== required[name]);
    console.log(differing(main, require('pg-outbox-relay')), differing(testing, require('pg-outbox-relay/testing')));`,
};
// Two files each, since a runner loads the package anew for every file.
for (const id of ['a', 'b']) {
  SCRIPTS[`jest/${id}.test.js`] =
    `test('job', () => require('../job.cjs')(require('pg-outbox-relay'), '${id}'), 60000);`;
  SCRIPTS[`vitest/${id}.spec.mjs`] = `import { createOutbox } from 'pg-outbox-relay';
    import job from '../job.cjs';
    test('job', () => job({ createOutbox }, '${id}'), 60000);`;
}

let scratch;
let app;

function run(program, args, { cwd = app, env } = {}) {
  // What npm tells its scripts would point the inner npm at the checkout.
  const inherited = Object.entries(process.env).filter(([name]) => !/^(npm_|NODE_TEST_CONTEXT)/.test(name));
  const options = { cwd, env: { ...Object.fromEntries(inherited), PATH: join(scratch, 'bin'), ...env } };
  return promisify(execFile)(program, args, { ...options, timeout: 120_000 }).catch((error) => {
    throw new Error(`${error.message}\n${error.stdout}`);
  });
}

const emptyFolder = () => mkdtemp(join(scratch, 'folder-'));

/** Runs Node, and checks that the job's events have reached a queue. */
async function assertJobRuns(t, args, { program = 'node', cwd, url, aggregates = ['a'] } = {}) {
  const { sink, exchange, received, settled } = await openRabbitMq(t);
  const env = { DATABASE_URL: url ?? (await emptyDatabase(t)).url, AMQP_URL: sink.url, EXCHANGE: exchange };
  await run(program, args, { cwd, env });
  await settled();
  assert.deepEqual(
    received.map(({ aggregateId, body }) => `${aggregateId} ${body}`).sort(),
    aggregates.map((id) => `${id} {"total":42}`),
  );
}

async function bundle(entry, outfile, options) {
  const { build } = await library('esbuild');
  const { warnings } = await build({
    entryPoints: [join(app, entry)],
    outfile,
    bundle: true,
    platform: 'node',
    ...options,
  });
  assert.deepEqual(warnings, []);
}

describe('the installed package', { concurrency: 2 }, () => {
  before(async () => {
    scratch = await mkdtemp(join(tmpdir(), 'pg-outbox-relay-installed-'));
    app = join(scratch, 'app');
    for (const folder of ['bin', 'app/jest', 'app/vitest']) await mkdir(join(scratch, folder), { recursive: true });
    for (const program of ['npm', 'sh']) await symlink(which(program, process.env.PATH), join(scratch, 'bin', program));
    await symlink(process.execPath, join(scratch, 'bin/node'));

    await run('npm', ['pack', '--ignore-scripts', '--pack-destination', scratch], { cwd: ROOT });
    const tarball = (await readdir(scratch)).find((file) => file.endsWith('.tgz'));
    await writeFile(join(app, 'package.json'), '{}');
    await run('npm', ['install', '--prefer-offline', '--no-audit', '--no-fund', join(scratch, tarball)]);

    await cp(new URL('app', import.meta.url), app, { recursive: true });
    for (const [name, source] of Object.entries(SCRIPTS)) await writeFile(join(app, name), source);
  });
  after(() => rm(scratch, { recursive: true, force: true }));

  test('runs the main job by require', (t) => assertJobRuns(t, ['require.cjs']));
  test('runs the main job by import', (t) => assertJobRuns(t, ['import.mjs']));
  test('runs the main job in a worker thread', (t) => assertJobRuns(t, ['worker.cjs']));

  test(`runs the main job on Node ${NEWEST_NODE}`, async (t) => {
    const { binDir } = await findServer('node', { version: NEWEST_NODE });
    await assertJobRuns(t, ['import.mjs'], { program: join(binDir, 'node') });
  });

  test('runs the main job under Jest, which then exits by itself', (t) =>
    assertJobRuns(t, [libraryPath('jest/bin/jest.js'), '--runInBand', '--no-watchman', '--no-cache', 'jest/'], {
      aggregates: ['a', 'b'],
    }));

  for (const pool of ['forks', 'threads']) {
    test(`runs the main job under Vitest's ${pool}`, (t) =>
      assertJobRuns(t, [libraryPath('vitest/vitest.mjs'), 'run', '--globals', `--pool=${pool}`, 'vitest/'], {
        aggregates: ['a', 'b'],
      }));
  }

  test('gives import and require the same functions and classes', async () => {
    assert.equal((await run('node', ['both.mjs'])).stdout, '[] []\n');
  });

  test('has types that check events under strict, from CommonJS and from an ES module', async () => {
    for (const file of ['typed.cts', 'typed.mts']) await cp(join(app, 'typed.ts'), join(app, file));
    const flags = ['--noEmit', '--strict', '--module', 'node16', '--lib', 'es2022', '--skipDefaultLibCheck'];
    await run('node', [join(ROOT, 'node_modules/typescript/bin/tsc'), ...flags, 'typed.cts', 'typed.mts']);
  });

  test('says which licences its binary carries', async () => {
    const text = await readFile(join(app, PACKAGE, 'THIRD-PARTY-LICENSES.md'), 'utf8');
    for (const name of ['librdkafka', 'OpenSSL', 'zlib', 'zstd', 'mimalloc', 'tokio', 'amq-protocol']) {
      assert.match(text, new RegExp(`^### (.*, )?${name}(,|$)`, 'm'));
    }
  });

  test('enqueues from a bundle with no binary, and asked for more, names the platform and the remedy', async (t) => {
    const [{ url, sql }, cwd] = [await migratedOutbox(t), await emptyFolder()];
    for (const entry of ['enqueue.cjs', 'require.cjs']) await bundle(entry, join(cwd, entry));
    const options = { cwd, env: { DATABASE_URL: url } };
    await run('node', ['enqueue.cjs'], options);
    assert.equal((await sql('SELECT 1 FROM outbox')).length, 1);
    const message = new RegExp(`OutboxError: .*no binary for ${PLATFORM}\\..*beside the bundle[^]*NATIVE_MISSING`);
    await assert.rejects(run('node', ['require.cjs'], options), message);

    await writeFile(join(cwd, BINARY), 'made for another machine');
    await assert.rejects(run('node', ['require.cjs'], options), /OutboxError: .*does not load: .*npm run build/);
  });

  const banner = "import { createRequire } from 'node:module'; const require = createRequire(import.meta.url);";
  const formats = { 'require.cjs': {}, 'import.mjs': { format: 'esm', minify: true, banner: { js: banner } } };
  for (const [entry, options] of Object.entries(formats)) {
    test(`runs ${entry} bundled, from a folder with only the binary, under a role with no DDL rights`, async (t) => {
      const role = await createRole(t);
      const [{ url, sql }, cwd] = [await migratedOutbox(t), await emptyFolder()];
      await sql(`REVOKE CREATE ON SCHEMA public FROM PUBLIC;
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO ${role.name}`);
      await bundle(entry, join(cwd, entry), options);
      await cp(join(app, PACKAGE, 'native', BINARY), join(cwd, BINARY));
      await assertJobRuns(t, [entry], { cwd, url: role.login(url) });
    });
  }

  test("serves the dashboard's page from a bundle alone", async () => {
    const cwd = await emptyFolder();
    await bundle('dashboard.cjs', join(cwd, 'dashboard.cjs'));
    assert.match((await run('node', ['dashboard.cjs'], { cwd })).stdout, /^<!doctype html>/i);
  });

  test('finds its binary from a bundle that has node_modules above it', async (t) => {
    await bundle('require.cjs', join(app, 'out/main.cjs'));
    await assertJobRuns(t, ['out/main.cjs']);
  });

  test('runs as it would be released, with its binary in a platform package', async (t) => {
    const [stage, cwd] = [await emptyFolder(), await emptyFolder()];
    const withoutBinary = { recursive: true, filter: (path) => !path.endsWith('.node') };
    await cp(join(app, PACKAGE), stage, withoutBinary);
    await cp(join(ROOT, 'npm', PLATFORM), join(stage, 'npm', PLATFORM), { recursive: true });
    const { version } = JSON.parse(await readFile(join(stage, 'package.json')));
    await run('node', [join(ROOT, 'scripts/stage-release.mjs'), version, join(ROOT, 'native')], { cwd: stage });
    const { optionalDependencies } = JSON.parse(await readFile(join(stage, 'package.json')));
    assert.deepEqual(optionalDependencies, { [`pg-outbox-relay-${PLATFORM}`]: version });

    await cp(app, cwd, { ...withoutBinary, filter: (path) => !/\.node$|@types|\.vite/.test(path) });
    await cp(join(stage, 'npm', PLATFORM), join(cwd, `${PACKAGE}-${PLATFORM}`), { recursive: true });
    await assertJobRuns(t, ['require.cjs'], { cwd });
  });
});
