import { changes, read } from './api.mjs';
import { plotCharts } from './charts.mjs';
import { messageOf } from './dom.mjs';
import { showFailures } from './failures.mjs';
import { showHealth, showRelays, showVerdict } from './health.mjs';
import { followResults, refreshResults } from './search.mjs';

/** As often as a busy relay reports. */
const INTERVAL_MS = 2000;

let [timer, latest] = [0, 0];

async function refresh() {
  clearTimeout(timer);
  const turn = ++latest;
  const overview = await read('overview').catch(messageOf);
  if (turn !== latest) return;
  // A forgotten tab must not keep the database busy.
  if (!document.hidden) timer = window.setTimeout(tick, INTERVAL_MS);
  document.body.classList.toggle('stale', typeof overview === 'string');
  if (typeof overview === 'string') {
    showVerdict({ level: 'failure', title: 'The outbox cannot be read', detail: overview });
  } else {
    for (const show of [showHealth, plotCharts, showFailures, showRelays]) show(overview);
  }
}

function tick() {
  followResults();
  void refresh();
}

changes.addEventListener('change', () => Promise.all([refresh(), refreshResults()]));
document.addEventListener('visibilitychange', () => document.hidden || tick());

void refresh();
void refreshResults();
