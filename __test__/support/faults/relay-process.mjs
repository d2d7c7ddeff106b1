import { fork } from 'node:child_process';
import { once } from 'node:events';
import { defer } from '../fixture.mjs';
import { reapOnExit } from '../servers/reaper.mjs';

const CHILD = new URL('relay-child.mjs', import.meta.url);

/** A relay in a process of its own, which a test can kill, freeze and measure. A handler sink is called in this one. */
export class RelayProcess {
  warnings = [];
  health = { alive: false, delivering: false };
  /** The code of every warning, and of every reason that `health()` has given, in order. */
  notices = [];
  /** Resolves to `[code, signal]`. */
  exited;
  #child;
  #publish;
  #calls = new Map();
  #nextCall = 0;

  static async open(t, connectionString, { sink: { publish, ...sink }, ...options }) {
    const relay = new RelayProcess(publish);
    defer(t, () => relay.kill());
    await relay.#call('open', { connectionString, options: { ...options, sink } });
    return relay;
  }

  static async start(t, connectionString, options) {
    const relay = await RelayProcess.open(t, connectionString, options);
    await relay.#call('start');
    return relay;
  }

  constructor(publish) {
    this.#publish = publish;
    this.#child = fork(CHILD, { execArgv: [], serialization: 'advanced', stdio: ['ignore', 'ignore', 2, 'ipc'] });
    this.#child.on('message', (message) => this.#receive(message));
    this.#child.on('disconnect', () => {
      for (const settle of this.#calls.values()) settle({ error: new Error("The relay's process has ended") });
    });
    const spare = reapOnExit({ pid: this.#child.pid, signal: 'SIGKILL' });
    this.exited = once(this.#child, 'exit').finally(spare);
  }

  get isRunning() {
    return this.#child.exitCode === null && this.#child.signalCode === null;
  }

  drain() {
    return this.#call('drain');
  }

  /** Resolves to `{ cpuMs, rss, peakRss }`. */
  usage() {
    return this.#call('usage');
  }

  /** Resolves once `stop` has. The process is then left to exit by itself. */
  stop(options) {
    return this.#call('stop', options);
  }

  kill() {
    this.#child.kill('SIGKILL');
    return this.exited;
  }

  freeze() {
    return this.#child.kill('SIGSTOP');
  }

  thaw() {
    this.#child.kill('SIGCONT');
  }

  #call(command, input) {
    const call = this.#nextCall++;
    return new Promise((resolve, reject) => {
      this.#calls.set(call, ({ output, error }) => (error ? reject(error) : resolve(output)));
      this.#child.send({ call, command, input }, (error) => error && reject(error));
    });
  }

  #receive({ reply, warning, health, publish }) {
    if (reply) {
      this.#calls.get(reply.call)?.(reply);
      this.#calls.delete(reply.call);
    } else if (warning) {
      this.warnings.push(warning);
      this.notices.push(warning.code);
    } else if (health) {
      if (health.reason && health.reason.code !== this.health.reason?.code) this.notices.push(health.reason.code);
      this.health = health;
    } else {
      this.#answer(publish);
    }
  }

  async #answer({ ticket, event }) {
    const input = { ticket };
    try {
      await this.#publish(event, {});
    } catch (error) {
      input.error = error;
    }
    // A relay that has been killed needs no answer.
    this.#child.send({ command: 'answer', input }, () => {});
  }
}
