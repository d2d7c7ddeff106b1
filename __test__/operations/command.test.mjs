import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { describe, test } from 'node:test';
import { emptyDatabase, event } from '../support/fixture.mjs';
import { runScript } from '../support/node-script.mjs';
import { drainToList } from '../support/outbox-checks.mjs';
import { startProxy } from '../support/proxy.mjs';
import { until } from '../support/until.mjs';
import { deadLetter } from './dead-letter.mjs';
import { BIG, commandOn, operated, PermanentError, stuckOrder, tempFile } from './scenario.mjs';

describe('the command', { concurrency: 3 }, () => {
  test('the runbook leads from a stuck aggregate to its delivery, with every digit kept', async (t) => {
    const { run, refused, dead, waiting, delivered, deliveries } = await stuckOrder(t);
    const status = await run('status');
    assert.match(status, /^Events are stuck\. 1 event is dead, with 2 waiting behind/);
    assert.match(status, new RegExp(`Unknown currency EUX.*\n +pg-outbox-relay show ${dead}`));
    assert.match(await run('list', '--aggregate-id', '42'), /dead.*\n.*waiting.*\n.*waiting/);
    assert.match(await run('show', waiting[1]), new RegExp(`waiting behind ${dead}`));

    const file = tempFile(t, 'event.json', (await run('show', dead, '--payload')).replace('EUX', 'EUR'));
    await refused(['retry', dead, '--payload-file', file], /overwrite and retry 1 event.*--yes/, 1);
    await run('retry', dead, '--payload-file', file, '--headers', '{"by":"me"}', '--destination', 'x', '--yes');
    await deliveries(3);
    assert.deepEqual(
      delivered.map(({ id }) => id),
      [dead, ...waiting],
    );
    assert(delivered[0].payloadJson.includes(BIG));
    assert.deepEqual([delivered[0].headers, delivered[0].destination], [{ by: 'me' }, 'x']);
  });

  test('a payload of bytes is corrected as bytes', async (t) => {
    const { run, commit, outbox, relay } = await operated(t);
    const id = await commit(event('42', 1, { payload: Buffer.from('old') }));
    await relay({ sink: { type: 'handler', publish: () => Promise.reject(new PermanentError('no')) } }).drain();
    const bytes = Buffer.from([0x7b, 0xff, 0x00, 0x7d]);
    await run('retry', id, '--payload-file', tempFile(t, 'event.bin', bytes), '--yes');
    assert.deepEqual((await outbox.list({ id }))[0].payload, bytes);
  });

  test('a filter that is given twice is refused, and no usage error shows a password', async (t) => {
    const { refused } = await operated(t);
    await refused(['discard', '--state', 'dead', '--aggregate-id', '2', '--aggregate-id', '3'], /one value/, 2);
    const url = 'postgres://app:hunter2@127.0.0.1:1/shop';
    for (const args of [
      [`--database-url=${url}`, 'status'],
      ['relay', '--sasl-pasword=hunter2'],
      [url],
      ['list', '--state', url],
    ]) {
      assert.doesNotMatch(await refused(args, /unknown|invalid/, 2), /hunter2/);
    }
  });

  test('--json has the fields of the API, and pages go on from their cursor', async (t) => {
    const { outbox, json, run, launch, dead } = await stuckOrder(t);
    const status = await json('status');
    for (const field of Object.keys(await outbox.status())) assert(field in status, field);
    assert.deepEqual(status.failures, await outbox.failures());
    const events = JSON.parse(JSON.stringify(await outbox.list()));
    const { stdout, stderr } = await launch(['list', '--limit', '1']).ended;
    assert(stdout.includes(dead));
    assert.deepEqual(await json('list', '--after', /--after (\S+)/.exec(stderr)[1]), events.slice(1));
    assert((await run('show', dead, '--json')).includes(`"total": ${BIG}`));
  });

  test("no control character of users' text reaches the terminal", async (t) => {
    const nasty = 'a\x1b[2J\x07\r\x9b\u202e\x7f,{"z\\';
    const fields = { reason: nasty, type: nasty, correlationId: nasty, headers: { nasty } };
    const payload = { currency: 'EUX', [nasty]: [nasty, {}, []] };
    const { launch, dead } = await stuckOrder(t, { ...fields, payloadJson: JSON.stringify(payload) });
    const commands = [['status'], ['list'], ['doctor'], ['show', dead], ['list', '--json'], [nasty]];
    const results = await Promise.all(commands.map((args) => launch(args).ended));
    for (const { stdout, stderr } of results) {
      assert.doesNotMatch((stdout + stderr).replaceAll('\n', ''), /[\p{Cc}\p{Bidi_Control}]/u);
    }
    assert.deepEqual(JSON.parse(results[4].stdout)[0].payload, payload);
  });

  test('discard counts first and needs --yes, and the aggregate then goes on', async (t) => {
    const { outbox, json, run, refused, dead, deliveries } = await stuckOrder(t);
    await refused(['discard', '--yes'], /give ids, or a state/, 2);
    await refused(['discard', '--state', 'waiting'], /discard 2 events.*--yes/, 1);
    assert.deepEqual(await json('discard', dead, '--dry-run', '--yes'), { count: 1, dryRun: true });
    assert.equal((await outbox.list()).length, 3);
    assert.equal(await run('discard', dead, '--yes'), 'Discarded 1 event.\n');
    await deliveries(2);
    await refused(['retry', dead], /Nothing with this id/, 1);
  });

  test('replay, prune and a shorter retention need --yes, and touch only what they counted', async (t) => {
    const { outbox, write, sql, names, json, run, refused } = await operated(t);
    await write('a:1', 'b:1', 'c:1');
    await drainToList(outbox);
    await sql("UPDATE outbox SET processed_at = now() - interval '3 days' WHERE aggregate_id <> 'c'");
    await refused(['replay', '--from', '1h'], /replay 3 events/, 1);
    await run('replay', '--aggregate-id', 'a', '--yes');
    await refused(['prune', '--older-than', '7'], /with a unit/, 2);
    await refused(['retention', '--events', '1d'], /delete 1 delivered event/, 1);
    await refused(['prune', '--older-than', '2d'], /delete 1 delivered event/, 1);
    await run('prune', '--older-than', '2d', '--yes');
    assert.deepEqual(await names(), ['a:1', 'c:1']);
    const settings = await json('retention', '--events', 'forever', '--inbox', '1h', '--yes');
    assert.deepEqual(settings, { retentionMs: null, inboxRetentionMs: 3_600_000 });
  });

  test('an action that takes long shows its progress', async (t) => {
    const { write, begin, launch } = await operated(t);
    await write('a:1');
    const holder = await begin();
    await holder.query('SELECT FROM outbox FOR UPDATE');
    const command = launch(['discard', '--state', 'pending', '--yes']);
    await command.said(/0 of 1/);
    await holder.query('COMMIT');
    assert.equal((await command.ended).stdout, 'Discarded 1 event.\n');
  });

  test('status --watch follows pause and resume, rides out an outage and ends cleanly', async (t) => {
    const { url, run, outbox } = await operated(t);
    const proxy = await startProxy(url);
    t.after(proxy.stop);
    proxy.refuse();
    const watch = commandOn(t, proxy.url).launch(['status', '--watch', '--json', '--interval', '50ms']);
    await watch.said(/DATABASE_UNAVAILABLE/);
    await run('pause');
    proxy.heal();
    await watch.said(/"paused":true/);
    await run('resume');
    assert.equal((await outbox.status()).paused, false);
    assert.equal((await watch.terminate()).code, 0);
  });

  test('migrate --check fails until the printed SQL or migrate has run', async (t) => {
    const { url, sql } = await emptyDatabase(t);
    const { run, refused } = commandOn(t, url);
    await refused(['migrate', '--check'], /`pg-outbox-relay migrate`/, 1);
    await sql(await run('migrate', '--sql'));
    await run('migrate', '--check');
    await run('migrate', '--table', 'other');
    assert.deepEqual(await sql('SELECT FROM other'), []);
  });

  test('migrate --check fails for a missing table, also in a database that streams another', async (t) => {
    const { url, sql } = await emptyDatabase(t);
    await sql("CREATE PUBLICATION streamed; COMMENT ON PUBLICATION streamed IS 'pg-outbox-relay: slot=streamed'");
    await commandOn(t, url).refused(['migrate', '--check'], /SCHEMA_MISSING/, 1);
  });

  test('the docs name every table that a migration tool must leave alone', async (t) => {
    const page = readFileSync(new URL('../../docs/integrations.md', import.meta.url), 'utf8');
    const { sql } = await operated(t);
    for (const { tablename } of await sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")) {
      assert(page.includes(`\`${tablename}\``), tablename);
    }
  });

  test("the runbook's SQL uninstalls everything", async (t) => {
    const { sql, commit } = await operated(t);
    await commit(event('a', 1));
    await sql(
      /^DROP TABLE [^;]+;/m.exec(readFileSync(new URL('../../docs/operations.md', import.meta.url), 'utf8'))[0],
    );
    assert.deepEqual(await sql("SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace"), []);
  });

  test('an error is one line, with no stack and no password', async (t) => {
    const { url, refused } = await operated(t);
    const wrong = Object.assign(new URL(url), { password: 'not-the-password' }).href;
    assert.doesNotMatch(await refused(['status', '--database-url', wrong], /DATABASE_REFUSED/, 1), /not-the-password/);
    await refused(['show', 'nonsense'], /The id must be a UUID/, 2);
    await refused(['list', '--from', 'yesterday'], /--from.*Give a time ago/, 2);
    await refused(['stats'], /Did you mean status/, 2);
  });

  test('--inbox lists, shows and retries dead letters', async (t) => {
    const { run, mend, handled } = await deadLetter(t);
    assert.match(await run('list', '--inbox'), /m1 +dead.*No such customer/);
    assert.match(await run('show', 'm1', '--inbox'), /No such customer/);
    mend();
    assert.equal(await run('retry', '--inbox', '--state', 'dead'), 'Retried 1 message.\n');
    await until(() => handled.includes('m1'));
  });

  test("a service loads none of the command's libraries", async (t) => {
    const script = `import 'pg-outbox-relay/dashboard';
      import { createRequire } from 'node:module';
      console.log(Object.keys(createRequire(import.meta.url).cache).join());`;
    assert.doesNotMatch((await runScript(t, script)).stdout, /node_modules.(commander|cli-|yaml)/);
  });
});
