import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { describe, it } from 'node:test';
import { migratedOutbox } from '../support/fixture.mjs';
import { runScript } from '../support/node-script.mjs';
import { openClient, outboxError } from '../support/outbox-checks.mjs';
import { until } from '../support/until.mjs';

const KEY = { messageId: 'm1', queue: 'payments' };

async function open(t) {
  const database = await migratedOutbox(t);
  const { outbox, sql, url } = database;
  return {
    ...database,
    claim: (key) => outbox.transaction(({ client }) => outbox.inbox.claim(client, { ...KEY, ...key })),
    async begin() {
      const client = await openClient(t, url);
      await client.query('BEGIN');
      return client;
    },
    age: (count, age) =>
      sql(
        `INSERT INTO outbox_inbox (queue, message_id, claimed_at)
         SELECT $1::text, n::text, now() - $1::text::interval FROM generate_series(1, $2) AS n`,
        [age, count],
      ),
    queues: async () => (await sql('SELECT DISTINCT queue FROM outbox_inbox ORDER BY 1')).map(({ queue }) => queue),
  };
}

describe('inbox.claim', { concurrency: 4 }, () => {
  it('is true the first time only, and the key is both the id and the queue', async (t) => {
    const { claim } = await open(t);
    assert.deepEqual([await claim(), await claim()], [true, false]);
    assert.deepEqual([await claim({ queue: 'shipping' }), await claim({ messageId: 'm2' })], [true, true]);
    assert.equal(await claim({ queue: 'paymentsm', messageId: '1' }), true);
  });

  for (const [ending, outcome, secondWins] of [
    ['COMMIT', 'loses if that commits', false],
    ['ROLLBACK', 'wins if that rolls back', true],
  ]) {
    it(`makes a second copy wait for the first, and it ${outcome}`, async (t) => {
      const { outbox, begin, sql } = await open(t);
      const [first, second] = [await begin(), await begin()];
      assert.equal(await outbox.inbox.claim(first, KEY), true);
      const racing = outbox.inbox.claim(second, KEY);
      const waiting = "SELECT FROM pg_stat_activity WHERE pid = $1 AND wait_event_type = 'Lock'";
      await until(async () => (await sql(waiting, [second.processID])).length > 0);

      await first.query(ending);
      assert.equal(await racing, secondWins);
      assert.equal((await second.query('COMMIT')).command, 'COMMIT');
    });
  }

  it('has exactly one winner among many copies at once', async (t) => {
    const { claim } = await open(t);
    const ids = Array.from({ length: 80 }, (_, n) => `m${Math.floor(n / 8)}`);
    const won = await Promise.all(ids.map((messageId) => claim({ messageId })));
    assert.deepEqual(
      ids.filter((_, n) => won[n]),
      [...new Set(ids)],
    );
  });

  it('is undone with a savepoint', async (t) => {
    const { outbox, begin } = await open(t);
    const client = await begin();
    await client.query('SAVEPOINT attempt');
    await outbox.inbox.claim(client, KEY);
    await client.query('ROLLBACK TO attempt');
    assert.equal(await outbox.inbox.claim(client, KEY), true);
  });

  it('takes any text, of any length, and tells texts apart that nearly agree', async (t) => {
    const { claim, sql } = await open(t);
    const long = randomBytes(50_000).toString('hex');
    const wide = Array.from({ length: 400 }, (_, n) => String.fromCharCode(0x4e00 + ((n * 7919) % 20_000))).join('');
    const ids = ['a', 'A', 'a ', "'", '\\', 'a\0', 'a\0b', '\ud83d', '\ud83e', '\ufffd', '😀', long, `${long}.`, wide];
    for (const isNew of [true, false]) {
      for (const text of ids) assert.equal(await claim({ messageId: text, queue: text }), isNew, text.slice(0, 20));
    }

    const [{ queue, message_id }] = await sql("SELECT * FROM outbox_inbox WHERE message_id LIKE 'sha256:%' LIMIT 1");
    assert.equal(await claim({ queue, messageId: message_id }), true);
  });

  it('takes a whole number for its digits', async (t) => {
    const { claim } = await open(t);
    const outcomes = [];
    for (const messageId of [0, 0n, '0']) outcomes.push(await claim({ messageId }));
    assert.deepEqual(outcomes, [true, false, false]);
  });

  it('refuses a missing id or queue by name, and leaves the transaction usable', async (t) => {
    const { outbox, begin } = await open(t);
    const client = await begin();
    for (const field of ['messageId', 'queue']) {
      for (const value of [undefined, null, '', Number.NaN, {}]) {
        const refused = outbox.inbox.claim(client, { ...KEY, [field]: value });
        await assert.rejects(refused, outboxError('INVALID_OPTION', new RegExp(field)));
      }
    }
    assert.equal(await outbox.inbox.claim(client, KEY), true);
  });

  it('refuses a pool, or a connection outside a transaction, and records nothing', async (t) => {
    const { outbox, pool, url, queues } = await open(t);
    for (const handle of [pool, await openClient(t, url)]) {
      await assert.rejects(outbox.inbox.claim(handle, KEY), outboxError('NOT_IN_TRANSACTION'));
    }
    assert.deepEqual(await queues(), []);
  });

  it('purges records after 7 days, with no relay, however many there are', async (t) => {
    const { claim, age, queues, warnings } = await open(t);
    await age(3500, '169 hours');
    await age(5, '167 hours');
    await claim();
    await until(async () => !(await queues()).includes('169 hours'));
    assert.deepEqual(await queues(), ['167 hours', 'payments']);
    assert.deepEqual(warnings, []);
  });

  it('follows the retention that the table is given', async (t) => {
    const { outbox, claim, age, queues } = await open(t);
    await outbox.configure({ inboxRetentionMs: 3_600_000 });
    await age(1, '2 hours');
    await age(1, '30 minutes');
    await claim();
    await until(async () => !(await queues()).includes('2 hours'));
    assert.deepEqual(await queues(), ['30 minutes', 'payments']);
  });

  it('lets Node exit unaided', async (t) => {
    const { url } = await open(t);
    const script = `
      const outbox = createOutbox();
      console.log(await outbox.transaction(({ client }) => outbox.inbox.claim(client, ${JSON.stringify(KEY)})));`;
    assert.deepEqual(await runScript(t, script, { DATABASE_URL: url }), { stdout: 'true\n', stderr: '' });
  });
});
