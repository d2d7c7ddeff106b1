import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { test } from 'node:test';
import { enqueuedIn } from 'pg-outbox-relay/testing';
import { ORMS } from '../integrations/orms.mjs';
import { defer, event, migratedOutbox, openOutbox } from '../support/fixture.mjs';
import { drainToList, idsOf, NEVER_POLL, outboxError } from '../support/outbox-checks.mjs';
import { openHandler } from '../support/sinks/handler.mjs';
import { until } from '../support/until.mjs';

const AWKWARD_PAYLOADS = [
  [],
  [1, [2]],
  null,
  0,
  'a bare string',
  '2030-01-31T09:00:00.000Z',
  { sql: '\'); DROP TABLE outbox; -- ? ?? \\? :name $1 $$ $name \\ "' },
  { nul: '\0', half: '\ud83d', whole: '😀' },
  { snake_case: 1, camelCase: 2 },
  Buffer.from([0, 255, 39, 92]),
];
const AWKWARD_FIELDS = {
  aggregateType: "O'Rder ? $1",
  aggregateId: '2030-01-31T09:00:00.000Z',
  headers: { 'x-?': '$2 \\', n: 1 },
  correlationId: '{"a":1}',
};
const UNDO = new Error('undo');

for (const [name, open] of Object.entries(ORMS)) {
  test(name, async (t) => {
    const { outbox, url, pool, sql } = await migratedOutbox(t);
    await sql('CREATE TABLE orders (id text PRIMARY KEY)');
    const { root, transaction, savepoint, run, close } = await open(url);
    defer(t, close);
    t.afterEach(() => sql('DELETE FROM outbox; DELETE FROM orders'));

    const order = async (tx, id) => {
      await run(tx, `INSERT INTO orders VALUES ('${id}')`);
      return outbox.enqueue(tx, event(id, 1));
    };
    const assertKept = async (ids) => {
      assert.deepEqual(idsOf(await sql('SELECT id FROM orders ORDER BY id')), ids);
      assert.deepEqual(idsOf(await sql('SELECT aggregate_id AS id FROM outbox ORDER BY seq')), ids);
    };
    const undone = (work) => async (tx) => {
      await work(tx);
      throw UNDO;
    };

    await t.test('an event commits with its data, and is invisible until then', async () => {
      await transaction(async (tx) => {
        await order(tx, 'a');
        await assertKept([]);
      });
      await assertKept(['a']);
    });

    await t.test('a rollback takes the event with it', async () => {
      await assert.rejects(transaction(undone((tx) => order(tx, 'a'))), UNDO);
      await assertKept([]);
    });

    await t.test("a savepoint's rollback takes only its own events, and enqueuedIn sees the rest", async () => {
      await transaction(async (tx) => {
        const first = await order(tx, 'a');
        await assert.rejects(
          savepoint(
            tx,
            undone((inner) => order(inner, 'b')),
          ),
          UNDO,
        );
        const last = await savepoint(tx, (inner) => order(inner, 'c'));
        assert.deepEqual(idsOf(await enqueuedIn(tx)), [first, last]);
      });
      await assertKept(['a', 'c']);
    });

    await t.test('awkward payloads and fields arrive exactly, singly, side by side and as a list', async () => {
      const events = AWKWARD_PAYLOADS.map((payload) => event('a', 1, { ...AWKWARD_FIELDS, payload }));
      await transaction(async (tx) => {
        await Promise.all(events.map((each) => outbox.enqueue(tx, each)));
        await outbox.enqueue(tx, events);
        await outbox.enqueue(tx, event('later', 1, { deliverAt: '2999-01-31T09:00:00.123Z' }));
      });
      const fields = (each) => Object.keys(events[0]).map((field) => each[field]);
      assert.deepEqual((await drainToList(outbox)).map(fields), [...events, ...events].map(fields));
      assert.equal((await outbox.list({ state: 'scheduled' }))[0].dueAt.toISOString(), '2999-01-31T09:00:00.123Z');
    });

    await t.test('a claim follows its transaction, and is new only once', async () => {
      const claim = (tx) => outbox.inbox.claim(tx, { messageId: "m'?$1", queue: 'q' });
      await assert.rejects(transaction(undone(claim)), UNDO);
      assert.deepEqual([await transaction(claim), await transaction(claim)], [true, false]);
    });

    await t.test('what is no transaction is refused, and nothing is written', async () => {
      await assert.rejects(outbox.enqueue(root, event('a', 1)), outboxError('NOT_IN_TRANSACTION'));
      await assert.rejects(outbox.inbox.claim(root, { messageId: 1, queue: 'q' }), outboxError('NOT_IN_TRANSACTION'));
      await assertKept([]);
    });

    await t.test('a finished transaction is refused, also while its connection serves the next', async () => {
      const finished = [];
      await transaction(async (tx) => void finished.push(tx));
      await assert.rejects(transaction(undone((tx) => finished.push(tx))), UNDO);
      const refuse = (tx) => assert.rejects(outbox.enqueue(tx, event('late', 1)), outboxError('NOT_IN_TRANSACTION'));
      for (const tx of finished) await refuse(tx);

      await transaction(async (tx) => void (finished.push(tx) && (await order(tx, 'a'))));
      // MikroORM redirects every EntityManager to the transaction that the calling code is in, so call from outside.
      const steps = { begun: false, checked: false };
      const next = transaction(async () => {
        steps.begun = true;
        await until(() => steps.checked);
      });
      await until(() => steps.begun);
      await refuse(finished.at(-1)).finally(() => Object.assign(steps, { checked: true }));
      await next;
      await assertKept(['a']);
    });

    await t.test("the database's errors get our codes, and their messages hold no payload", async () => {
      const secret = event('a', 1, { id: randomUUID(), payload: 'secret' });
      const { outbox: missing } = openOutbox(t, { pool, table: 'missing' });
      const failures = {
        DUPLICATE_ID: (tx) => outbox.enqueue(tx, [secret, secret]),
        SCHEMA_MISSING: (tx) => missing.enqueue(tx, secret),
        TRANSACTION_ABORTED: (tx) => run(tx, 'SELECT 1/0').catch(() => outbox.enqueue(tx, secret)),
        DATABASE_UNAVAILABLE: (tx) => run(tx, 'SET TRANSACTION READ ONLY').then(() => outbox.enqueue(tx, secret)),
      };
      for (const [code, fail] of Object.entries(failures)) {
        const check = (tx) => assert.rejects(fail(tx), outboxError(code, /^(?![\s\S]*secret)/));
        await assert.rejects(transaction(undone(check)), UNDO);
      }
    });

    await t.test('a commit wakes a relay that never polls', async () => {
      const { sink, received } = await openHandler();
      const relay = outbox.relay({ sink });
      await relay.start(NEVER_POLL);
      for (const [n, id] of ['a', 'b', 'c'].entries()) {
        await transaction((tx) => savepoint(tx, (inner) => order(inner, id)));
        await until(() => received.length > n);
      }
      await relay.stop();
    });
  });
}
