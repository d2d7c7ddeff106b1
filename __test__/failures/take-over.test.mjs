import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { after, before, describe, it } from 'node:test';
import { RelayProcess } from '../support/faults/relay-process.mjs';
import { defer } from '../support/fixture.mjs';
import { gate, never, scenario, scriptedSink, series } from '../support/scripted.mjs';
import { LOOPBACK } from '../support/servers/ports.mjs';
import { startPostgres } from '../support/servers/postgres.mjs';
import { until } from '../support/until.mjs';

const FREEZE_DEADLINE_MS = 30_000;
/** Well short of every time-out that would free the lanes of a relay that was not seen to die. */
const KILL_DEADLINE_MS = 10_000;

let postgres;
before(async () => {
  postgres = await startPostgres();
});
after(() => postgres.stop());

/** A relay in another process, which meets its fate at the moment that it publishes `a:2`. */
async function strikeInPass(t, url, strike) {
  const struck = gate();
  const { sink, calls } = scriptedSink((name) => {
    if (name !== 'a:2') return;
    struck.open(opened.then(strike));
    return struck.opened;
  });
  const opened = RelayProcess.start(t, url, { sink });
  await struck.opened;
  return { victim: await opened, calls };
}

/** Forwards to `target`, and stops reading from it part of the way into a large result, as a frozen client does. */
async function stallingLink(t, url, target) {
  const sockets = [];
  const listener = createServer((client) => {
    const server = connect(target);
    for (const socket of [client, server]) sockets.push(socket.on('error', () => {}));
    client.pipe(server);
    server.on('data', (chunk) => (server.bytesRead > 1 << 20 ? server.pause() : client.write(chunk)));
  });
  await once(listener.listen(0, LOOPBACK), 'listening');
  defer(t, () => {
    listener.close();
    for (const socket of sockets) socket.destroy();
  });
  return Object.assign(new URL(url), { port: listener.address().port }).href;
}

describe('another relay takes over', { concurrency: true }, () => {
  it('at once from one that is killed in the middle of a batch', async (t) => {
    const { url, write, start, sql } = await scenario(t, postgres.url);
    await write(series('a', 4));
    await strikeInPass(t, url, (victim) => victim.kill());

    const { sink, delivered } = scriptedSink();
    await start({ sink });
    await until(() => delivered.includes('a:4'), 'the take-over', KILL_DEADLINE_MS);
    assert.deepEqual(delivered.slice(-3), ['a:2', 'a:3', 'a:4']);
    assert.deepEqual(await sql('SELECT FROM outbox WHERE attempts > 0'), []);
  });

  it('from one that is killed with an event in flight beyond its pass', async (t) => {
    const { url, write, start, sql } = await scenario(t, postgres.url);
    await write(series('a', 3));
    const victim = await RelayProcess.start(t, url, { sink: scriptedSink(never).sink });
    await until(async () => (await sql('SELECT FROM outbox WHERE retry_at IS NOT NULL')).length, 'its pass to end');
    await victim.kill();

    const { sink, delivered } = scriptedSink();
    await start({ sink });
    await until(() => delivered.length === 3, 'the take-over', KILL_DEADLINE_MS);
    assert.deepEqual(delivered, series('a', 3));
  });

  it('within 30 s from one that is frozen in the middle of a batch, which does no harm when it wakes', async (t) => {
    const { url, write, start, reaches } = await scenario(t, postgres.url);
    await write(series('a', 4));
    const { victim, calls } = await strikeInPass(t, url, (relay) => relay.freeze());

    const { sink, delivered } = scriptedSink();
    const successor = await start({ sink });
    await until(() => delivered.includes('a:4'), 'the take-over', FREEZE_DEADLINE_MS);
    assert.deepEqual(delivered.slice(-3), ['a:2', 'a:3', 'a:4']);

    await successor.stop();
    victim.thaw();
    await write('a:5');
    await reaches({ pending: 0, dead: 0 });
    assert.deepEqual(calls, ['a:1', 'a:2', 'a:5']);
  });

  const targets = {
    TCP: ({ host, port }) => ({ host, port }),
    'a Unix socket, which has no tcp_user_timeout': ({ socketDir, port }) => ({
      path: `${socketDir}/.s.PGSQL.${port}`,
    }),
  };
  for (const [transport, target] of Object.entries(targets)) {
    it(`within 30 s from one that is frozen in the middle of a result, over ${transport}`, async (t) => {
      const { url, sql, write, start, sessions } = await scenario(t, postgres.url);
      // More than the sockets' buffers hold.
      await sql(`INSERT INTO outbox (aggregate_type, aggregate_id, type, payload)
                 VALUES ('Order', 'a', 'Large', jsonb_build_object('n', 1, 'padding', repeat('x', 20000000)))`);
      await write('a:2');
      const link = await stallingLink(t, url, target(postgres));
      const victim = await RelayProcess.start(t, link, { sink: scriptedSink().sink });
      await until(async () => (await sessions("wait_event = 'ClientWrite'")).length, 'the server to be stuck');
      victim.freeze();

      const { sink, delivered } = scriptedSink();
      await start({ sink });
      await until(() => delivered.length === 2, 'the take-over', FREEZE_DEADLINE_MS);
      assert.deepEqual(delivered, series('a', 2));
    });
  }
});
