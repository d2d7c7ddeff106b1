import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { defer } from './fixture.mjs';

// From here a script finds the package by its name.
const ROOT = fileURLToPath(new URL('../..', import.meta.url));
const GIVE_UP_MS = 120_000;

/** `output` grows as Node prints. `exited` resolves to it if Node ends by itself and without error. */
export function startNode(t, args, env) {
  const options = { cwd: ROOT, env: { ...process.env, ...env }, timeout: GIVE_UP_MS, killSignal: 'SIGKILL' };
  const child = spawn(process.execPath, args, { ...options, stdio: ['ignore', 'pipe', 'pipe'] });
  defer(t, () => child.kill('SIGKILL'));
  const output = { stdout: '', stderr: '' };
  for (const stream of Object.keys(output)) {
    child[stream].setEncoding('utf8').on('data', (text) => {
      output[stream] += text;
    });
  }
  const exited = once(child, 'close').then(([code, signal]) => {
    if (code !== 0) throw new Error(`Node ended with ${signal ?? code}:\n${output.stdout}${output.stderr}`);
    return output;
  });
  return { child, output, exited };
}

export const runNode = (t, args, env) => startNode(t, args, env).exited;

/** Runs the text of a module, in which `createOutbox` is already imported. */
export function runScript(t, source, env) {
  const script = `import { createOutbox } from 'pg-outbox-relay';\n${source}`;
  return runNode(t, ['--input-type=module', '--eval', script], env);
}
