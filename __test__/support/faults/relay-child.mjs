// The child's side of relay-process.mjs.

import { createOutbox } from 'pg-outbox-relay';

const SAMPLE_INTERVAL_MS = 25;

const answers = new Map();
let tickets = 0;
// Sampled, since the kernel's own peak is inherited from the parent.
let peakRss = 0;
let outbox;
let relay;

const tell = (message) => process.connected && process.send(message);

function sample() {
  peakRss = Math.max(peakRss, process.memoryUsage.rss());
  tell({ health: relay.health() });
}

function publishInParent(event) {
  const ticket = tickets++;
  tell({ publish: { ticket, event } });
  return new Promise((resolve, reject) => answers.set(ticket, (error) => (error ? reject(error) : resolve())));
}

const commands = {
  open({ connectionString, options }) {
    outbox = createOutbox({ connectionString });
    const sink = options.sink.type === 'handler' ? { ...options.sink, publish: publishInParent } : options.sink;
    relay = outbox.relay({ ...options, sink });
    relay.on('warning', ({ code, message }) => tell({ warning: { code, message } }));
    setInterval(sample, SAMPLE_INTERVAL_MS).unref();
  },
  start: () => relay.start(),
  drain: () => relay.drain(),
  async stop(options) {
    await relay.stop(options);
    await outbox.close();
    // From here on, only what the library has left open can keep this process alive.
    process.channel.unref();
  },
  answer({ ticket, error }) {
    answers.get(ticket)(error);
    answers.delete(ticket);
  },
  usage() {
    const { user, system } = process.cpuUsage();
    return { cpuMs: (user + system) / 1000, rss: process.memoryUsage.rss(), peakRss };
  },
};

process.on('message', async ({ call, command, input }) => {
  try {
    tell({ reply: { call, output: await commands[command](input) } });
  } catch (error) {
    tell({ reply: { call, error } });
  }
});
