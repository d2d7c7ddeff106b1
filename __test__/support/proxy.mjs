import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { readdressReplies } from './kafka-addresses.mjs';
import { LOOPBACK } from './servers/ports.mjs';

const DIRECTIONS = ['requests', 'replies'];
const DEFAULT_PORTS = { 'postgres:': 5432, 'postgresql:': 5432, 'amqp:': 5672, 'amqps:': 5671 };

// Half-open, or Node itself would answer a FIN that the proxy is meant to swallow.
const SOCKET_OPTIONS = { allowHalfOpen: true, noDelay: true };

/**
 * Starts a TCP proxy before the server at `url`, adding `delayMs` in each direction. Each fault returns the number of
 * open connections that it hit, and `stats` counts what happened afterwards, so a test can prove that its fault fired.
 */
export async function startProxy(url, { delayMs = 0 } = {}) {
  const address = new URL(url);
  const target = { host: address.hostname, port: Number(address.port) || DEFAULT_PORTS[address.protocol] };
  const stats = { accepted: 0, refused: 0, swallowedBytes: 0 };
  const links = new Set();
  let refusing = false;
  let swallowing = [];

  const listener = createServer(SOCKET_OPTIONS, (client) => {
    if (refusing) {
      stats.refused += 1;
      client.on('error', () => {}).resetAndDestroy();
      return;
    }
    stats.accepted += 1;
    const editReplies = address.protocol === 'kafka:' ? readdressReplies(target, client.localPort) : undefined;
    const link = new Link(client, connect({ ...target, ...SOCKET_OPTIONS }), { delayMs, stats, editReplies });
    link.swallow(swallowing);
    links.add(link);
    link.closed.then(() => links.delete(link));
  });
  await once(listener.listen(0, LOOPBACK), 'listening');
  address.host = `${LOOPBACK}:${listener.address().port}`;

  const countOpen = () => [...links].filter((link) => link.isOpen).length;

  function hitAll(fault) {
    const hit = countOpen();
    for (const link of links) fault(link);
    return hit;
  }

  const cut = () => hitAll((link) => link.cut());

  return {
    url: address.href,
    stats,
    /** How many clients are connected now. */
    get connections() {
      return countOpen();
    },
    /** Resets the open connections. */
    cut,
    /** Keeps old and new connections open and forwards nothing, or nothing in the one direction given. */
    swallow(direction) {
      assert(!direction || DIRECTIONS.includes(direction), `swallow takes 'requests' or 'replies', not ${direction}`);
      refusing = false;
      swallowing = direction ? [direction] : DIRECTIONS;
      return hitAll((link) => link.swallow(swallowing));
    },
    /** Resets the open connections, and every new one until `heal`. */
    refuse() {
      refusing = true;
      return cut();
    },
    /** New connections work again. Swallowed ones stay silent, as after a failover. */
    heal() {
      refusing = false;
      swallowing = [];
    },
    async stop() {
      cut();
      await new Promise((resolve) => listener.close(resolve));
    },
  };
}

/** A client's connection and the one made for it to the server. */
class Link {
  #client;
  #server;
  #swallowed = new Set();

  constructor(client, server, options) {
    this.#client = client;
    this.#server = server;
    this.closed = Promise.all([client, server].map((socket) => new Promise((done) => socket.once('close', done))));
    this.#forward('requests', client, server, options);
    this.#forward('replies', server, client, options, options.editReplies);
  }

  get isOpen() {
    return this.#client.readable;
  }

  swallow(directions) {
    for (const direction of directions) this.#swallowed.add(direction);
  }

  cut() {
    reset(this.#client);
    reset(this.#server);
  }

  #forward(direction, from, to, { delayMs, stats }, edit = (chunk) => chunk) {
    // Timers of one length fire in the order that they were set, so a delay never reorders.
    const afterDelay = delayMs > 0 ? (action) => setTimeout(action, delayMs) : (action) => action();
    const pass = (action, bytes = 0) =>
      afterDelay(() => {
        if (this.#swallowed.has(direction)) stats.swallowedBytes += bytes;
        else if (!to.destroyed) action();
      });
    from.on('data', (chunk) => pass(() => to.write(edit(chunk)) || from.pause(), chunk.length));
    from.on('end', () => pass(() => to.end()));
    from.on('error', () => pass(() => reset(to)));
    to.on('drain', () => from.resume());
  }
}

/** Node can reset neither a socket that is still connecting nor one that it has begun to shut down. */
function reset(socket) {
  if (socket.destroyed || socket.connecting || socket.writableEnded) socket.destroy();
  else socket.resetAndDestroy();
}
