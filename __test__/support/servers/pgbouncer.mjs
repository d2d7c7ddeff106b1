import { findServer } from './install.mjs';
import { freePort, isListening, LOOPBACK } from './ports.mjs';
import { Sandbox } from './sandbox.mjs';

/** Starts a stock PgBouncer in transaction mode before every database of a server. Any role can log in through it. */
export async function startPgBouncer(postgresUrl) {
  const server = new URL(postgresUrl);
  const [user, password] = [server.username, server.password].map(decodeURIComponent);
  return Sandbox.create('pgbouncer', await findServer('pgbouncer'), async (sandbox) => {
    const port = await freePort();
    const configFile = sandbox.write('pgbouncer.ini', [
      '[databases]',
      `* = host=${server.hostname} port=${server.port || 5432}`,
      '[pgbouncer]',
      `listen_addr = ${LOOPBACK}`,
      `listen_port = ${port}`,
      `unix_socket_dir = ${sandbox.dir}`,
      'pool_mode = transaction',
      'auth_type = scram-sha-256',
      `auth_user = ${user}`,
      `auth_file = ${sandbox.write('users.txt', `${quote(user)} ${quote(password)}`)}`,
    ]);
    await sandbox.launch('pgbouncer', [configFile], { isReady: () => isListening(port) });

    const pooler = new URL(server);
    pooler.host = `${LOOPBACK}:${port}`;
    return { url: pooler.href, stop: () => sandbox.destroy() };
  });
}

const quote = (text) => `"${text.replaceAll('"', '""')}"`;
