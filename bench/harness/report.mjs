import { median } from './statistics.mjs';

/** @import { Column, Comparison, Row, Sample } from './rounds.mjs' */
/** @typedef {{ heading: string, cells: string[], isText?: boolean }} PrintedColumn */

/**
 * @param {Comparison} comparison
 * @param {Sample[][]} samples
 * @returns {string} Markdown.
 */
export function formatComparison({ title, columns, rows }, samples) {
  const notes = samples.map((ofRow) => [...new Set(ofRow.flatMap((sample) => sample.notes ?? []))].join('; '));
  const printed = [
    { heading: '', cells: rows.map((row) => row.contender), isText: true },
    { heading: 'variant', cells: rows.map((row) => row.variant), isText: true },
    ...columns.flatMap((column) => figureColumns(column, rows, samples)),
    { heading: 'notes', cells: notes, isText: true },
  ];
  return `${title}\n\n${formatTable(printed.filter(({ cells }) => cells.some(Boolean)))}`;
}

/**
 * @param {Column} column
 * @param {Row[]} rows
 * @param {Sample[][]} samples
 * @returns {PrintedColumn[]}
 */
function figureColumns({ key, heading, decimals = 0, compared }, rows, samples) {
  const values = samples.map((ofRow) => ofRow.flatMap((sample) => sample.figures[key] ?? []));
  const medians = values.map(median);
  const figures = { heading, cells: medians.map((value) => formatNumber(value, decimals)) };
  if (!compared) return [figures];

  const ranges = values.map((ofRow) =>
    ofRow.length > 1 ? [Math.min(...ofRow), Math.max(...ofRow)].map((end) => formatNumber(end, decimals)) : [],
  );
  return [figures, { heading: 'range', cells: ranges.map((ends) => ends.join('–')) }, ...ratioColumns(rows, medians)];
}

/**
 * Compares each row with the first contender of its variant, and with its contender's first variant.
 * @param {Row[]} rows
 * @param {number[]} medians
 * @returns {PrintedColumn[]}
 */
function ratioColumns(rows, medians) {
  /** @param {'contender' | 'variant'} shared */
  const ratiosToFirst = (shared) =>
    rows.map((row, index) => {
      const first = rows.findIndex((other) => other[shared] === row[shared]);
      return first === index ? Number.NaN : medians[index] / medians[first];
    });
  /** @param {number} ratio */
  const formatRatio = (ratio) => formatNumber(ratio, 2);

  const [{ contender, variant }] = rows;
  return [
    contender === 'ours'
      ? { heading: 'ours ÷ it', cells: ratiosToFirst('variant').map((ratio) => formatRatio(1 / ratio)) }
      : { heading: `÷ ${contender}`, cells: ratiosToFirst('variant').map(formatRatio) },
    { heading: `÷ ${variant}`, cells: ratiosToFirst('contender').map(formatRatio) },
  ];
}

/**
 * @param {number} value
 * @param {number} decimals
 */
function formatNumber(value, decimals) {
  if (Number.isNaN(value)) return '';
  return value.toLocaleString('en-US', { minimumFractionDigits: decimals, maximumFractionDigits: decimals });
}

/** @param {PrintedColumn[]} columns */
function formatTable(columns) {
  const padded = columns.map(({ heading, cells, isText }) => {
    const width = Math.max(3, heading.length, ...cells.map((cell) => cell.length));
    const rule = isText ? '-'.repeat(width) : ':'.padStart(width, '-');
    return [heading, rule, ...cells].map((cell) => (isText ? cell.padEnd(width) : cell.padStart(width)));
  });
  return padded[0].map((_, line) => `| ${padded.map((column) => column[line]).join(' | ')} |`).join('\n');
}
