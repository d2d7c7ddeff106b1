// A consumer in a process of its own, which kills itself when the message `victim` reaches the step `dieAt`.

import { writeSync } from 'node:fs';
import { createOutbox } from 'pg-outbox-relay';

const { url, from, victim, dieAt, companions = 0 } = JSON.parse(process.env.SETTINGS);
const say = (what, value) => writeSync(1, `${what} ${value}\n`);

function reach(step, id) {
  say(step, id);
  if (step === dieAt && id === victim) process.kill(process.pid, 'SIGKILL');
}

// With `companions`, that many other handlers are caught in the middle of their transactions when the victim strikes.
let running = 0;
let gather;
const gathered = new Promise((resolve) => {
  gather = resolve;
});

const outbox = createOutbox({ connectionString: url });
const consumer = outbox.consumer({
  from,
  messageId: ({ id }) => reach('received', id),
  async handler({ id, aggregateId }, { client, enqueue }) {
    if (companions > 0) {
      if (++running > companions) gather();
      await (id === victim ? gathered : new Promise(() => {}));
    }
    reach('claimed', id);
    await client.query('INSERT INTO effects (id) VALUES ($1)', [id]);
    await enqueue({ aggregateType: 'Payment', aggregateId, type: 'Paid', payload: { cause: id } });
    reach('enqueued', id);
  },
  sink: {
    type: 'handler',
    publish({ id, payload }) {
      reach('committed', payload.cause);
      say('sent', id);
      reach('published', payload.cause);
    },
  },
});

say('pid', process.pid);
process.once('SIGTERM', () => consumer.stop());
await consumer.start();
say('started', true);
