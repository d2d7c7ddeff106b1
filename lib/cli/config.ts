// The config file: YAML or JSON, with the names of the API's options.

import { dirname, resolve } from 'node:path';
import { isNode, LineCounter, parseDocument, visit } from 'yaml';
import { type RelayOptions, ruleFields } from '../relay-options';
import { anything, boolean, type Check, expected, integer, isRecord, object, optional, parse, text } from '../shape';
import { misuse, readText } from './values';

const name = optional(text(65_536));
const TLS_FILES: Record<string, string> = { caFile: 'ca', certFile: 'cert', keyFile: 'key' };

// They are named here so that every command refuses a misspelt name, and not only `relay`, which checks their values.
const relayFields = {
  source: (value) => (isRecord(value) ? { type: 'wal', ...value } : value),
  ...ruleFields,
  batchSize: anything,
  maxConnections: anything,
} satisfies Record<Exclude<keyof RelayOptions, 'sink' | 'logger'>, Check<unknown>>;

const fields = object({
  databaseUrl: name,
  schema: name,
  table: name,
  sink: optional((value, path) => (isRecord(value) ? value : expected('an object', value, path))),
  intervalMs: optional(integer(1)),
  stopTimeoutMs: optional(integer(0)),
  migrate: optional(boolean),
  listen: (value, path) => name(typeof value === 'number' ? String(value) : value, path),
  ...relayFields,
});

export type Config = Partial<ReturnType<typeof fields>>;

export function readConfig(path: string | undefined): Config {
  if (!path) return {};
  const lineCounter = new LineCounter();
  const source = readText(path).replace(/\r\n?/g, '\n');
  // A pretty error quotes the line, which may hold a password.
  const document = parseDocument(source, { lineCounter, prettyErrors: false, logLevel: 'silent' });
  const [problem] = [...document.errors, ...document.warnings];
  if (problem) {
    const { line } = lineCounter.linePos(problem.pos[0]);
    misuse(`${path}, line ${line}, is not YAML or JSON: ${problem.message}. Use plain spaces, and # for comments.`);
  }
  if (document.contents === null) misuse(`${path} is empty.`);

  // Read as numbers, ids such as 007 and 9007199254740993 would become those of other events.
  const skip = document.getIn(['source', 'skip'], true);
  if (isNode(skip)) {
    visit(skip, {
      Scalar(_, id) {
        if (typeof id.value === 'number') id.value = id.source;
      },
    });
  }

  const config = parse(fields, document.toJS(), 'config');
  if (isRecord(config.sink?.tls)) config.sink.tls = withFiles(config.sink.tls, dirname(path));
  return config;
}

function withFiles(tls: Record<string, unknown>, folder: string) {
  const entries = Object.entries(tls).map(([key, value]) =>
    Object.hasOwn(TLS_FILES, key) ? [TLS_FILES[key], readText(resolve(folder, String(value)))] : [key, value],
  );
  return Object.fromEntries(entries);
}
