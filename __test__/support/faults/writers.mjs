// The load of the fault suite: transactions that commit, roll back, or never learn their outcome.

import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { seededRandom } from './random.mjs';

const WRITERS = 3;
/** A transaction locks one group of aggregates first, as a service locks the row that it changes. */
const GROUPS = 20;
const AGGREGATES_PER_GROUP = 100;
const HOT_SHARE = 0.02;
const ROLLBACK_SHARE = 0.08;
const HANG_UP_SHARE = 0.02;
const LARGEST_BURST = 200;
const LARGEST_TRICKLE = 10;
const TRICKLE_PAUSE_MS = 50;

/** Writes at full speed up to `quota` committed events, and a trickle beyond it, so that no fault finds an idle relay. */
export class Writers {
  /** As `checkHistory` takes them. */
  events = [];
  committed = 0;
  quota = 0;
  #running;
  #stopping = false;
  #url;
  #write;

  constructor(url, write, seed) {
    this.#url = url;
    this.#write = write;
    this.#running = Array.from({ length: WRITERS }, (_, n) => this.#run(seededRandom(seed, `writer ${n}`)));
  }

  async stop() {
    this.#stopping = true;
    await Promise.all(this.#running);
  }

  async #run(random) {
    while (!this.#stopping) {
      const client = new pg.Client(this.#url).on('error', () => {});
      try {
        await client.connect();
        while (!this.#stopping) await this.#transact(client, random);
      } catch (error) {
        this.lastError = error;
        await sleep(TRICKLE_PAUSE_MS);
      } finally {
        await client.end();
      }
    }
  }

  async #transact(client, random) {
    const bursting = this.committed < this.quota;
    if (!bursting) await sleep(TRICKLE_PAUSE_MS);
    const group = random.below(GROUPS);
    await client.query(`BEGIN; SELECT pg_advisory_xact_lock(${group})`);

    const size = 1 + random.below(bursting ? LARGEST_BURST : LARGEST_TRICKLE);
    const batch = Array.from({ length: size }, () => this.#newEvent(group, random));
    const mark = (outcome) => {
      for (const event of batch) event.outcome = outcome;
    };
    await this.#write(client, batch);
    // Lingering lets later numbers commit first.
    if (random.below(10) === 0) await sleep(random.below(100));

    const fate = random.fraction();
    if (fate < ROLLBACK_SHARE) return client.query('ROLLBACK');
    mark('unknown');
    const answer = client.query('COMMIT');
    if (fate < ROLLBACK_SHARE + HANG_UP_SHARE) client.connection.stream.destroy();
    await answer;
    mark('committed');
    this.committed += size;
  }

  #newEvent(group, random) {
    const n = this.events.length;
    const member = random.fraction() < HOT_SHARE ? 0 : random.below(AGGREGATES_PER_GROUP);
    const id = `00000000-0000-4000-8000-${n.toString(16).padStart(12, '0')}`;
    const event = { id, aggregate: group * AGGREGATES_PER_GROUP + member, n, outcome: 'rolledBack' };
    this.events.push(event);
    return event;
  }
}
