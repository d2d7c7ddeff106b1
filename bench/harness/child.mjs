import { fork } from 'node:child_process';
import { once } from 'node:events';

/**
 * @template {Record<string, (...args: any[]) => unknown>} Module
 * @typedef {object} Child A module of `processes/`, running in a process of its own.
 * @property {<Name extends keyof Module>(name: Name, ...args: Parameters<Module[Name]>) =>
 *   Promise<Awaited<ReturnType<Module[Name]>>>} call Calls one of its exports. One call at a time.
 * @property {() => Promise<void>} kill
 */

/**
 * @param {string} name
 * @returns {Child<any>}
 */
export function startChild(name) {
  const child = fork(new URL('child-host.mjs', import.meta.url), [name], { serialization: 'advanced' });
  const exited = once(child, 'exit');
  return {
    async call(method, ...args) {
      if (child.connected) child.send({ method, args });
      const [{ result, error }] = await Promise.race([
        once(child, 'message'),
        exited.then(([code, signal]) => [{ error: new Error(`The ${name} process ended with ${signal ?? code}`) }]),
      ]);
      if (error) throw error;
      return result;
    },
    async kill() {
      child.kill('SIGKILL');
      await exited;
    },
  };
}
