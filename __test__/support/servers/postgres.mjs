import { randomBytes } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { findServer } from './install.mjs';
import { freePort, LOOPBACK } from './ports.mjs';
import { Sandbox } from './sandbox.mjs';

const DEFAULT_SETTINGS = {
  wal_level: 'logical',
  max_connections: 200,
  max_prepared_transactions: 10,
  max_replication_slots: 50,
  max_wal_senders: 50,
};
const FAST_SHUTDOWN = 'SIGINT';
const IMMEDIATE_SHUTDOWN = 'SIGQUIT';
const SHUTDOWN_TIMEOUT_MS = 60_000;

/**
 * Starts a throwaway cluster. `settings` are postgresql.conf keys, `tls` is `{ ca, cert, key }` as file paths, and
 * `hba` is the lines of a pg_hba.conf to use in place of the one that asks everybody for a password. With
 * `standbyOf`, another such cluster, it is a copy that follows that one under the name `standby`.
 */
export async function startPostgres({ settings, tls, hba, version, standbyOf } = {}) {
  const programs = await findServer('postgres', { version });
  return Sandbox.create('postgres', programs, async (sandbox) => {
    const dataDir = sandbox.path('data');
    const password = standbyOf ? new URL(standbyOf.url).password : randomBytes(12).toString('hex');
    await (standbyOf ? copyCluster(sandbox, standbyOf) : createCluster(sandbox, password));

    const port = await freePort();
    const addresses = { listen_addresses: LOOPBACK, port, unix_socket_directories: sandbox.dir };
    const config = { ...DEFAULT_SETTINGS, ...addresses, ...(tls && tlsSettings(sandbox, tls)), ...settings };
    // A file rather than flags, which a test's ALTER SYSTEM could not override.
    sandbox.write('data/postgresql.conf', Object.entries(config).map(configLine));
    if (hba) sandbox.write('data/pg_hba.conf', hba);

    let postmaster;
    async function start() {
      if (postmaster?.isRunning) return;
      const isReady = (pid) => acceptsQueries(dataDir, pid);
      postmaster = await sandbox.launch('postgres', ['-D', dataDir], { isReady, stopSignal: IMMEDIATE_SHUTDOWN });
    }
    await start();

    return {
      url: `postgres://postgres:${password}@${LOOPBACK}:${port}/postgres`,
      host: LOOPBACK,
      port,
      socketDir: sandbox.dir,
      binDir: programs.binDir,
      dataDir,
      start,
      pid: () => postmaster.pid,
      crash: () => postmaster.end('SIGKILL'),
      halt: () => postmaster.end(FAST_SHUTDOWN, SHUTDOWN_TIMEOUT_MS),
      stop: () => sandbox.destroy(),
    };
  });
}

function createCluster(sandbox, password) {
  return sandbox.run('initdb', [
    `--pgdata=${sandbox.path('data')}`,
    '--username=postgres',
    `--pwfile=${sandbox.write('password', password)}`,
    '--auth=scram-sha-256',
    '--encoding=UTF8',
    '--locale=C',
    '--no-sync',
  ]);
}

function copyCluster(sandbox, primary) {
  return sandbox.run('pg_basebackup', [
    `--pgdata=${sandbox.path('data')}`,
    `--dbname=${primary.url}?application_name=standby`,
    '--slot=standby',
    '--create-slot',
    '--write-recovery-conf',
    '--checkpoint=fast',
    '--no-sync',
  ]);
}

function tlsSettings(sandbox, { ca, cert, key }) {
  return {
    ssl: 'on',
    ssl_ca_file: sandbox.copy(ca, 'ca.pem'),
    ssl_cert_file: sandbox.copy(cert, 'cert.pem'),
    ssl_key_file: sandbox.copy(key, 'key.pem'),
  };
}

function configLine([name, value]) {
  return `${name} = '${String(value).replace(/['\\]/g, '$&$&')}'`;
}

/** Reads the status line as pg_ctl does, which works whoever `hba` lets in. After a crash the file is a stale one. */
async function acceptsQueries(dataDir, pid) {
  const lines = (await readFile(join(dataDir, 'postmaster.pid'), 'utf8')).split('\n');
  return Number(lines[0]) === pid && lines[7]?.trim() === 'ready';
}
