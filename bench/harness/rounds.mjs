/**
 * @typedef {object} Sample What one trial measured.
 * @property {Record<string, number | undefined>} figures By column key.
 * @property {string[]} [notes] What a reader must know to judge them.
 *
 * @typedef {object} Row
 * @property {string} contender
 * @property {string} variant
 * @property {() => Promise<Sample>} trial
 *
 * @typedef {object} Column
 * @property {string} key
 * @property {string} heading
 * @property {number} [decimals]
 * @property {boolean} [compared] Also show its range and its ratios.
 *
 * @typedef {{ title: string, columns: Column[], rows: Row[] }} Comparison
 * @typedef {(testbed: import('./testbed.mjs').Testbed, options: import('./options.mjs').Options) => Comparison} Scenario
 */

/**
 * Runs each row once a round, so that a machine's slow spell falls on all of them. Each round starts one row later,
 * so that none always meets the coldest servers.
 * @param {Comparison} comparison
 * @param {number} rounds
 * @returns {Promise<Sample[][]>} The samples of each row.
 */
export async function runRounds({ rows }, rounds) {
  /** @type {Sample[][]} */
  const samples = rows.map(() => []);
  for (let round = 0; round < rounds; round++) {
    for (let turn = 0; turn < rows.length; turn++) {
      const index = (round + turn) % rows.length;
      const { contender, variant, trial } = rows[index];
      const name = `${contender} ${variant}`.trim();
      showProgress(`round ${round + 1} of ${rounds}: ${name}`);
      try {
        samples[index].push(await trial());
      } catch (cause) {
        throw new Error(`The trial of ${name} failed`, { cause });
      }
    }
  }
  showProgress('');
  return samples;
}

/** @param {string} text */
function showProgress(text) {
  if (process.stderr.isTTY) process.stderr.write(`\r\x1b[K${text}`);
}
