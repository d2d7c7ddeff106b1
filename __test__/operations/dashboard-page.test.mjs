import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { defer, event, openOutbox } from '../support/fixture.mjs';
import { startProxy } from '../support/proxy.mjs';
import { spread } from '../support/scripted.mjs';
import { until } from '../support/until.mjs';
import { launchBrowser } from './browser.mjs';
import { deadLetter } from './dead-letter.mjs';
import { BIG, createDashboard, listen, operated, stuckOrder } from './scenario.mjs';

const browser = await launchBrowser();
after(() => browser.close());

/** `faults` gathers script errors, breaches of the page's policy, and requests to anywhere else. */
async function open(t, url, options) {
  const page = await browser.newPage(options);
  defer(t, () => page.close());
  const faults = [];
  page.on('pageerror', (error) => faults.push(error));
  page.on('console', (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()));
  page.on('request', (request) => request.url().startsWith(url) || faults.push(request.url()));
  await page.goto(url);
  const press = (name, scope = page) => scope.getByRole('button', { name, exact: true }).click();
  return { page, faults, press, sees: (text) => page.getByText(text).first().waitFor() };
}

const mounted = async (t, outbox, actions = true) =>
  `${await listen(t, createDashboard({ outbox, actions, authorize: () => true }))}/admin/outbox`;

test('the runbook leads from a stuck aggregate to its delivery, with every digit kept', async (t) => {
  const { launch, dead, waiting, delivered, deliveries } = await stuckOrder(t);
  const token = 'a-token-that-is-long-enough';
  const url = await launch(['dashboard', '--listen', '0', '--actions', '--token', token]).said(/http:\S+\//);
  const { page, faults, press, sees } = await open(t, url, { httpCredentials: { username: 'me', password: token } });
  await sees('Events are stuck');
  assert.match(await page.locator('.group').innerText(), /Unknown currency EUX.*2\s+waiting behind/s);

  await page.getByLabel('Search for').fill(waiting[1]);
  await press('Search');
  await until(async () => (await page.locator('#results tbody tr').count()) === 1);
  await press('OrderChanged');
  await press(dead);
  await sees(BIG);
  await press('Edit');
  const payload = page.getByLabel('Payload');
  const corrected = (await payload.inputValue()).replace('EUX', 'EUR');
  await payload.fill(`${corrected},`);
  await press('Save and retry');
  await page.getByRole('alert').getByText(/JSON/).waitFor();
  await payload.fill(corrected);
  await press('Save and retry');

  await deliveries(3);
  assert.deepEqual(
    delivered.map(({ id }) => id),
    [dead, ...waiting],
  );
  assert(delivered[0].payloadJson.includes(BIG));
  await sees('Events are flowing');
  assert.deepEqual(faults, []);
});

test('markup in an event is shown as text, on a narrow screen too, and a read-only page offers no action', async (t) => {
  const markup = `<img id="planted" src="x"><script>throw 1</script>${'x'.repeat(150)}`;
  const payloadJson = JSON.stringify({ currency: 'EUX', markup });
  const { outbox } = await stuckOrder(t, { reason: markup, type: markup, headers: { markup }, payloadJson });
  const options = { viewport: { width: 360, height: 700 }, colorScheme: 'dark' };
  const { page, faults, press } = await open(t, await mounted(t, outbox, false), options);
  await press('Inspect');
  await page.locator('.error').getByText(markup).waitFor();
  assert.equal(await page.locator('#planted').count(), 0);
  assert.equal(await page.getByRole('button', { name: /^(Retry|Edit|Discard|Pause)/ }).count(), 0);
  assert(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
  assert.deepEqual(faults, []);
});

test('the list follows the table, and the banner counts only those that wait behind the dead', async (t) => {
  const { outbox, sql, commit } = await stuckOrder(t);
  const { sees } = await open(t, await mounted(t, outbox));
  await sees('OrderChanged');
  await sql(`INSERT INTO outbox (aggregate_type, aggregate_id, type, payload, parked, attempts, error_code, retry_at)
    VALUES ('Order', 'b', 'Slow', '{}', true, 1, 'HANDLER_FAILED', now() + interval '1 hour'),
      ('Order', 'b', 'Next', '{}', true, 0, NULL, NULL)`);
  await commit(event('c', 1, { type: 'JustWritten' }));
  await sees('JustWritten');
  await sees('HANDLER_FAILED');
  await sees('1 event is dead, with 2 waiting behind.');
});

test('discard asks first', async (t) => {
  const { outbox, deliveries } = await stuckOrder(t);
  const { page, press } = await open(t, await mounted(t, outbox));
  await press('Inspect');
  for (const answer of ['Cancel', 'Discard']) {
    assert.equal((await outbox.status()).dead, 1);
    await press('Discard', page.locator('#detail'));
    await press(answer, page.locator('#question'));
  }
  await deliveries(2);
});

test('the outbox can be paused and resumed, and a group retried after its count is shown', async (t) => {
  const { outbox, reaches } = await stuckOrder(t);
  const { page, press, sees } = await open(t, await mounted(t, outbox));
  await press('Pause');
  await press('Pause', page.locator('#question'));
  await reaches({ paused: true });
  await press('Retry all');
  await sees('Retry 1 event?');
  await press('Retry', page.locator('#question'));
  await reaches({ dead: 0 });
  await press('Resume');
  await reaches({ paused: false });
});

test('a dead letter can be found and retried', async (t) => {
  const { outbox, mend, handled } = await deadLetter(t);
  const { press, sees } = await open(t, await mounted(t, outbox));
  await press('List');
  await press('OrderChanged');
  await sees('No such customer');
  mend();
  await press('Retry');
  await until(() => handled.includes('m1'));
});

test('an outage is never shown as health, and afterwards the page recovers, pages and searches', async (t) => {
  const { url, write } = await operated(t);
  await write(spread('a', 30));
  const proxy = await startProxy(url);
  defer(t, proxy.stop);
  proxy.refuse();
  const { outbox } = openOutbox(t, { connectionString: proxy.url });
  const { page, faults, press, sees } = await open(t, await mounted(t, outbox));
  await sees('The outbox cannot be read');
  proxy.heal();
  await sees('No relay is running');
  const rows = (count) =>
    until(async () => (await page.locator('#results tbody tr').count()) === count, `${count} rows`);
  await press('Show more');
  await rows(30);
  await page.getByLabel('Search for').fill('a7');
  await press('Search');
  await rows(1);
  await sees('Searched up to');
  assert.deepEqual(faults, []);
});
