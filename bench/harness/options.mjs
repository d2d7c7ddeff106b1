import { readdirSync } from 'node:fs';
import { parseArgs } from 'node:util';

const DEFAULT_SCENARIOS = ['drain', 'latency', 'enqueue', 'enqueue-many'];
const DEFAULT_ROUNDS = 3;
const DEFAULT_BROKER = 'rabbitmq';

const DEFAULTS = {
  backlog: 200_000,
  delivered: 5_000_000,
  aggregates: 10_000,
  payloadBytes: 250,
  queue: 'classic',
  relays: 1,
  delayMs: 0,
  blockedMs: 0,
  capSeconds: 60,
  rate: 200,
  seconds: 4,
  writers: 16,
  batch: 1000,
};

/** @typedef {typeof DEFAULTS} Settings */

/** @type {Record<keyof Settings, string>} */
const MEANINGS = {
  backlog: 'events to drain',
  delivered: 'delivered rows beside the backlog, in table',
  aggregates: 'aggregates that the events take turns among',
  payloadBytes: 'size of a message body',
  queue: 'classic or quorum, on RabbitMQ',
  relays: 'relay processes that share a drain',
  delayMs: 'delay that a proxy adds each way, to both servers',
  blockedMs: 'time in every 50 ms that the event loop spins during a drain',
  capSeconds: 'cut a drain short after this long; the length of an outage',
  rate: 'events a second in latency',
  seconds: 'measured time in latency and enqueue, after the warm-up',
  writers: 'concurrent transactions in enqueue',
  batch: 'events a transaction in enqueue-many',
};

const SETTING_NAMES = /** @type {(keyof Settings)[]} */ (Object.keys(DEFAULTS));

/**
 * @typedef {{ label: string, settings: Settings }} Variant The label names what sets it apart from the others.
 * @typedef {ReturnType<typeof readOptions>} Options
 */

/**
 * @param {string[]} args
 * @param {string[]} scenarios
 */
export function readOptions(args, scenarios) {
  const flags = ['contenders', 'rounds', 'broker', ...SETTING_NAMES.map(flagOf)];
  const { values, positionals } = parseArgs({
    args,
    allowPositionals: true,
    options: { help: { type: 'boolean' }, ...Object.fromEntries(flags.map((flag) => [flag, { type: 'string' }])) },
  });
  const text = /** @type {Record<string, string | undefined>} */ (values);
  return {
    help: values.help === true,
    scenarios: positionals.length > 0 ? positionals.map((name) => oneOf(scenarios, name)) : DEFAULT_SCENARIOS,
    contenders: text.contenders?.split(',').map((name) => oneOf(modulesIn('contenders'), name)),
    broker: oneOf(modulesIn('brokers'), text.broker ?? DEFAULT_BROKER),
    rounds: text.rounds ? toNumber('rounds', text.rounds) : DEFAULT_ROUNDS,
    variants: combine(text),
  };
}

/** @param {string[]} scenarios */
export function usage(scenarios) {
  const flags = [
    ['contenders', `any of ${modulesIn('contenders').join(',')}`],
    ['rounds', `rounds to take the median of (${DEFAULT_ROUNDS})`],
    ['broker', `one of ${modulesIn('brokers').join(', ')} (${DEFAULT_BROKER})`],
    ...SETTING_NAMES.map((name) => [flagOf(name), `${MEANINGS[name]} (${DEFAULTS[name]})`]),
  ];
  return [
    'npm run bench -- [scenario ...] [flags]\n',
    `Scenarios: ${scenarios.join(', ')} (${DEFAULT_SCENARIOS.join(', ')})\n`,
    ...flags.map(([flag, meaning]) => `  --${flag.padEnd(15)}${meaning}`),
    '\nFrom --backlog on, a list compares its values in one run: drain --aggregates 10000,100',
  ].join('\n');
}

/**
 * The settings that all variants share, as flags, for a table's title.
 * @param {Variant[]} variants
 * @param {(keyof Settings)[]} names Shown even at their defaults.
 */
export function describeSettings(variants, names) {
  const [{ settings }] = variants;
  return SETTING_NAMES.filter((name) => names.includes(name) || settings[name] !== DEFAULTS[name])
    .filter((name) => variants.every((variant) => variant.settings[name] === settings[name]))
    .map((name) => `--${flagOf(name)} ${settings[name]}`)
    .join(' ');
}

/**
 * @param {Record<string, string | undefined>} text
 * @returns {Variant[]} Every combination of the listed values.
 */
function combine(text) {
  let variants = [{ label: '', settings: DEFAULTS }];
  for (const name of SETTING_NAMES) {
    const flag = flagOf(name);
    const values = text[flag]?.split(',');
    if (!values) continue;
    variants = variants.flatMap(({ label, settings }) =>
      values.map((value) => ({
        label: values.length > 1 ? `${label} ${flag}=${value}`.trim() : label,
        settings: { ...settings, [name]: typeof DEFAULTS[name] === 'number' ? toNumber(flag, value) : value },
      })),
    );
  }
  return variants;
}

/** @param {string} name */
function flagOf(name) {
  return name.replace(/[A-Z]/g, (capital) => `-${capital.toLowerCase()}`);
}

/** @param {string} directory */
function modulesIn(directory) {
  return readdirSync(new URL(`../${directory}`, import.meta.url))
    .filter((file) => file.endsWith('.mjs'))
    .map((file) => file.replace('.mjs', ''));
}

/**
 * @param {string[]} known
 * @param {string} name
 */
function oneOf(known, name) {
  if (!known.includes(name)) throw new Error(`"${name}" is not one of ${known.join(', ')}`);
  return name;
}

/**
 * @param {string} flag
 * @param {string} value
 */
function toNumber(flag, value) {
  if (!/^\d+$/.test(value)) throw new Error(`--${flag} takes a whole number, not "${value}"`);
  return Number(value);
}
