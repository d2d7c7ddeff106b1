// Writes THIRD-PARTY-LICENSES.md from the sources that the binary is built from. It compiles nothing.

import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';

process.chdir(fileURLToPath(new URL('..', import.meta.url)));

/** The C libraries that are linked in: name, licence, the crate that holds the source, and the text's place in it. */
const LIBRARIES = [
  ['librdkafka', 'BSD-2-Clause, and those of the code that it bundles', 'rdkafka-sys', 'librdkafka/LICENSES.txt'],
  ['OpenSSL', 'Apache-2.0', 'openssl-src', 'openssl/LICENSE.txt'],
  ['zlib', 'Zlib', 'libz-sys', 'src/zlib/LICENSE'],
  ['zstd', 'BSD-3-Clause', 'zstd-sys', 'zstd/LICENSE'],
  ['mimalloc', 'MIT', 'libmimalloc-sys', 'mimalloc/LICENSE'],
];

/** @typedef {{ name: string, version: string, license: string, authors: string[], manifest_path: string }} Crate */

/** @param {string[]} args */
const cargo = (...args) => execFileSync('cargo', [...args, '--locked'], { encoding: 'utf8', maxBuffer: Infinity });
/** @param {Crate} crate @param {string} path */
const read = (crate, path) => readFileSync(join(dirname(crate.manifest_path), path), 'utf8');

/** @type {Crate[]} */
const known = JSON.parse(cargo('metadata', '--format-version=1')).packages;
/** @type {{ name: string, napi: { targets: string[] } }} */
const { name: own, napi } = JSON.parse(readFileSync('package.json', 'utf8'));
const targets = napi.targets.map((target) => `--target=${target}`);
const tree = cargo('tree', '--edges=normal,no-proc-macro', '--prefix=none', ...targets);
const linked = new Set(tree.match(/^\S+ v\S+/gm));
const crates = known.filter(({ name, version }) => name !== own && linked.has(`${name} v${version}`));

/** Each text once, with all that it applies to. @type {Map<string, { text: string, users: string[] }>} */
const texts = new Map();
/** @param {string} user @param {string} raw */
function add(user, raw) {
  const text = raw.replace(/[ \t\r]+$/gm, '').replace(/^\n+|\n+$/g, '');
  const key = text.replace(/\s+/g, ' ').trim();
  const entry = texts.get(key) ?? { text, users: [] };
  texts.set(key, { ...entry, users: [...new Set([...entry.users, user])] });
}

const libraryRows = LIBRARIES.map(([name, license, source, path]) => {
  const crate = known.find((each) => each.name === source);
  if (!crate) throw new Error(`${source} is no longer a dependency: take ${name} out of this script.`);
  add(name, read(crate, path));
  return `| ${name} | ${license} | ${source} ${crate.version} |`;
});

const crateRows = crates.map((crate) => {
  const files = readdirSync(dirname(crate.manifest_path), { withFileTypes: true })
    .filter((file) => file.isFile() && /^(licen[cs]e|copying|notice)/i.test(file.name))
    .map((file) => file.name)
    .sort();
  // Where there is a choice, MIT is taken.
  const mit = files.filter((file) => /mit|notice/i.test(file));
  const takesMit = !crate.license.includes('AND') && mit.some((file) => /mit/i.test(file));
  for (const file of takesMit ? mit : files) add(crate.name, read(crate, file));
  const authors = crate.authors.map((author) => author.replace(/\s*<.*/, '')).join(', ') || 'its authors';
  const note = files.length > 0 ? '' : ` (by ${authors}; the crate has no licence file)`;
  return `| ${crate.name} | ${crate.version} | ${crate.license}${note} |`;
});

const sections = Array.from(texts.values(), ({ text, users }) => `### ${users.join(', ')}\n\n~~~~text\n${text}\n~~~~`);
writeFileSync(
  'THIRD-PARTY-LICENSES.md',
  `# Third-party licences

pg-outbox-relay is under the MIT licence. Its binary also holds the Rust standard library (MIT OR Apache-2.0) and the
code below, linked statically. The list covers all platforms. \`node scripts/licenses.mjs\` writes this file.

## C libraries

| Library | Licence | Built from the crate |
|---|---|---|
${libraryRows.join('\n')}

## Rust crates

| Crate | Version | Licence |
|---|---|---|
${crateRows.join('\n')}

## Texts

${sections.join('\n\n')}
`,
);
