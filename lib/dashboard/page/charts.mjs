// Nothing stores a history, so a chart shows what this page has seen since it was opened.

import { byId, el, fill } from './dom.mjs';
import { clock, compact, duration, number } from './format.mjs';

/** @typedef {{ at: number, value: number | null }} Sample */

const [SHORTEST_MS, LONGEST_MS] = [60_000, 600_000];
/** Across a longer silence, a line would claim what nobody saw. */
const GAP_MS = 10_000;
const [WIDTH, HEIGHT] = [600, 100];

/** @type {(tag: string, attributes: Record<string, string>) => SVGElement} */
function svg(tag, attributes) {
  const element = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** @param {number} peak */
function roundUp(peak) {
  const power = 10 ** Math.floor(Math.log10(Math.max(peak, 1)));
  return ([1, 2, 3, 4, 6, 8].find((step) => step * power >= peak * 1.05) ?? 10) * power;
}

/** @param {Sample[]} samples */
function unbroken(samples) {
  /** @type {Sample[][]} */
  const runs = [];
  for (const [index, sample] of samples.entries()) {
    if (sample.value === null) continue;
    const before = samples[index - 1];
    if (!before || before.value === null || sample.at - before.at > GAP_MS) runs.push([]);
    runs.at(-1)?.push(sample);
  }
  return runs;
}

/** @type {(title: string, unit: string, format: (value: number) => string, tick: (value: number) => string) => (value: number | null) => void} */
function chart(title, unit, format, tick) {
  /** @type {Sample[]} */
  let samples = [];
  let span = SHORTEST_MS;
  const [figure, caption, top, start] = [
    el('strong', '', '–'),
    el('span', 'quiet', unit),
    el('span', 'top'),
    el('span', ''),
  ];
  const plot = svg('svg', { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: 'none', role: 'img' });
  const axis = el('div', 'axis', start, el('span', '', 'now'));
  const heading = [el('h2', '', title), el('p', '', figure, caption)];
  byId('charts').append(el('div', `card chart ${title.toLowerCase()}`, ...heading, el('div', 'plot', top, plot), axis));

  /** @type {(sample: Sample | undefined, note: string) => void} */
  const show = (sample, note) => {
    figure.textContent = typeof sample?.value === 'number' ? format(sample.value) : '–';
    caption.textContent = note;
  };
  plot.addEventListener('pointermove', ({ clientX }) => {
    const { right, width } = plot.getBoundingClientRect();
    const sample = samples.find(({ at }) => at >= Date.now() - ((right - clientX) / width) * span) ?? samples.at(-1);
    if (sample) show(sample, `at ${clock(sample.at)}`);
  });
  plot.addEventListener('pointerleave', () => show(samples.at(-1), unit));

  return (value) => {
    const now = Date.now();
    samples = [...samples.filter(({ at }) => now - at <= LONGEST_MS), { at: now, value }];
    span = Math.max(SHORTEST_MS, now - (samples[0]?.at ?? now));
    const ceiling = roundUp(Math.max(...samples.map((sample) => sample.value ?? 0)));
    /** @param {Sample | undefined} sample */
    const x = (sample) => WIDTH * (1 - (now - (sample?.at ?? now)) / span);
    const paths = unbroken(samples).flatMap((run) => {
      const line = `M${run.map((sample) => `${x(sample)},${HEIGHT * (1 - (sample.value ?? 0) / ceiling)}`).join('L')}h0`;
      return [
        svg('path', { class: 'area', d: `${line}V${HEIGHT}H${x(run[0])}Z` }),
        svg('path', { class: 'line', d: line }),
      ];
    });
    const grid = [0, HEIGHT / 2, HEIGHT].map((y) => `M0,${y}H${WIDTH}`).join('');
    fill(plot, svg('path', { class: 'grid', d: grid }), ...paths);
    top.textContent = samples.some((sample) => sample.value) ? tick(ceiling) : '\u00a0';
    start.textContent = `${duration(span)} ago`;
    plot.ariaLabel = `${title} over the last ${duration(span)}`;
    if (!plot.matches(':hover')) show(samples.at(-1), unit);
  };
}

let largestExact = Infinity;

const throughput = chart('Throughput', 'events a second', number, compact);
const backlog = chart(
  'Backlog',
  'events pending',
  (value) => (value > largestExact ? `≈ ${compact(value)}` : number(value)),
  compact,
);
const latency = chart('Latency', 'from BEGIN to confirm', duration, duration);

/** @param {import('./api.mjs').Overview} overview */
export function plotCharts({ status, relays, exactUpTo }) {
  largestExact = exactUpTo;
  const rate = relays.reduce((sum, relay) => sum + relay.deliveredPerSecond, 0);
  const delay = relays.reduce((sum, relay) => sum + relay.deliveredPerSecond * (relay.latencyMs ?? 0), 0);
  throughput(rate);
  backlog(status.pending);
  latency(rate > 0 ? delay / rate : null);
}
