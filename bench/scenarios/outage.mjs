// What a relay costs while it has nothing to do, or cannot do it, and how soon it is back.

import { setTimeout as sleep } from 'node:timers/promises';
import { nowMs } from '../harness/clock.mjs';
import { startPostgres, startRabbitMq } from '../harness/test-support.mjs';

/** @import { Child } from '../harness/child.mjs' */
/** @import { Sample, Scenario } from '../harness/rounds.mjs' */
/** @import { Trial } from '../harness/testbed.mjs' */

/** @type {Scenario} */
export const outage = (testbed, { variants: [{ settings }] }) => ({
  title: `A relay with default options, for ${settings.capSeconds} s`,
  columns: [
    { key: 'cpu', heading: '% of a core', decimals: 2 },
    { key: 'warnings', heading: 'warnings' },
    { key: 'resumed', heading: 'ms to resume' },
  ],
  rows: ['idle', 'RabbitMQ killed', 'PostgreSQL killed'].map((condition) => ({
    contender: condition,
    variant: '',
    trial: () => testbed.trial(settings, (trial) => measure(trial, condition, settings.capSeconds)),
  })),
});

/**
 * The servers are its own, since it kills them.
 * @param {Trial} trial
 * @param {string} condition
 * @param {number} seconds
 * @returns {Promise<Sample>}
 */
async function measure(trial, condition, seconds) {
  const [postgres, rabbitMq] = await Promise.all([startPostgres(), startRabbitMq()]);
  /** @type {Child<typeof import('../processes/bystander.mjs')>} */
  const relay = trial.startChild('bystander');
  try {
    await relay.call('start', postgres.url, rabbitMq.url);
    if (condition === 'RabbitMQ killed') await rabbitMq.kill();
    if (condition === 'PostgreSQL killed') await postgres.crash();
    if (condition === 'RabbitMQ killed') await relay.call('commit');

    const before = await relay.call('usage');
    await sleep(seconds * 1000);
    const { cpuUs, warnings } = await relay.call('usage');
    const figures = { cpu: (cpuUs - before.cpuUs) / seconds / 10_000, warnings };
    if (condition === 'idle') return { figures };

    await (condition === 'RabbitMQ killed' ? rabbitMq : postgres).start();
    const backMs = nowMs();
    await relay.call('commit');
    await relay.call('delivered');
    return { figures: { ...figures, resumed: nowMs() - backMs } };
  } finally {
    await relay.kill();
    await Promise.all([postgres.stop(), rabbitMq.stop()]);
  }
}
