import { randomInt } from 'node:crypto';
import { createSocket } from 'node:dgram';
import { connect, createServer } from 'node:net';

export const LOOPBACK = '127.0.0.1';

/**
 * Picks from below the kernel's ephemeral range. A port inside it could go to an outgoing connection while its server
 * is down, and the server could then not come back.
 */
export async function freePort() {
  for (;;) {
    const port = randomInt(10_000, 32_768);
    if ((await reserve(port)) && (await canListen(port))) return port;
  }
}

/** The UDP port of the same number is a lock, which keeps other test processes off while the server is not listening. */
function reserve(port) {
  return new Promise((resolve) => {
    const lock = createSocket('udp4').unref();
    lock.once('error', () => lock.close(() => resolve(false))).bind(port, LOOPBACK, () => resolve(true));
  });
}

function canListen(port) {
  return new Promise((resolve, reject) => {
    const server = createServer();
    server.once('error', (error) => (error.code === 'EADDRINUSE' ? resolve(false) : reject(error)));
    server.listen(port, LOOPBACK, () => server.close(() => resolve(true)));
  });
}

export function isListening(port) {
  return new Promise((resolve) => {
    const socket = connect(port, LOOPBACK, () => {
      socket.destroy();
      resolve(true);
    });
    socket.once('error', () => resolve(false));
  });
}
