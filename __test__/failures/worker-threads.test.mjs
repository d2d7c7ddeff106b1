import assert from 'node:assert/strict';
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { describe, it } from 'node:test';
import { defer } from '../support/fixture.mjs';
import { range, scenario, scriptedSink, series } from '../support/scripted.mjs';
import { until } from '../support/until.mjs';

const HOST = new URL('../support/faults/worker-host.mjs', import.meta.url);
const ENDINGS = [
  ['is terminated', 'terminate', 1],
  ['calls process.exit()', 'exit', 3],
  ['throws', 'throw', 1],
  ['closes its outbox and runs out of work', 'close', 0],
];

describe('a relay in a worker thread ends, and its process goes on,', { concurrency: true }, () => {
  for (const [how, ending, exitCode] of ENDINGS) {
    it(`when the worker ${how}`, async (t) => {
      const { url, write, sql, sessions, start, reaches } = await scenario(t);
      const [{ since }] = await sql('SELECT now()::text AS since');
      // In a process of its own, since the addon could crash it.
      const host = fork(HOST, { execArgv: [] });
      const exited = once(host, 'exit');
      defer(t, () => host.kill('SIGKILL'));

      // The second worker loads an addon whose only user has gone.
      for (const round of range(2)) {
        await write(range(5).flatMap((n) => series(`a${round}${n}`, 40)));
        host.send({ connectionString: url, ending });
        const died = exited.then((status) => [`the process ended with ${status}`]);
        assert.equal((await Promise.race([once(host, 'message'), died]))[0], exitCode);
        const ofWorker = `application_name = 'pg-outbox-relay' AND backend_start > '${since}'`;
        const isGone = async () => (await sessions(ofWorker)).length === 0;
        await until(isGone, "the worker's connections to close", 15_000);
      }

      await start({ sink: scriptedSink().sink });
      await reaches({ pending: 0, dead: 0 });
      host.disconnect();
      assert.deepEqual(await exited, [0, null]);
    });
  }
});
