// One session in a process of its own, which kills itself at the step `dieAt`.

import pg from 'pg';
import { createOutbox } from 'pg-outbox-relay';

const { url, from, id, dieAt } = JSON.parse(process.env.SETTINGS);

function reach(step) {
  if (step === dieAt) process.kill(process.pid, 'SIGKILL');
}

const { query } = pg.Client.prototype;
pg.Client.prototype.query = function (statement, ...rest) {
  if (statement === 'COMMIT') reach('announced');
  return query.call(this, statement, ...rest);
};

const session = createOutbox({ connectionString: url }).session({ via: from });
await session.run(async ({ client, enqueue }) => {
  await client.query('INSERT INTO effects (id) VALUES ($1)', [id]);
  await enqueue({ aggregateType: 'Order', aggregateId: 'a', type: 'OrderCreated', payload: { cause: id } });
  reach('enqueued');
});
reach('committed');
