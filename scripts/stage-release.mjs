// Gets npm/* and the main package ready to be published, and publishes nothing.
//
//   node scripts/stage-release.mjs <version> <folder with all the binaries>
//
// The platform packages become dependencies only here: `npm ci` fails on a dependency that is not published yet.

import { copyFileSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

const [version, binaries] = process.argv.slice(2);

/** @param {string} folder */
const readManifest = (folder) => JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'));
/** @param {string} folder @param {object} manifest */
const writeManifest = (folder, manifest) =>
  writeFileSync(join(folder, 'package.json'), `${JSON.stringify(manifest, null, 2)}\n`);

const main = readManifest('.');
if (version !== main.version) throw new Error(`The release is ${version}, but package.json says ${main.version}.`);

/** @type {Record<string, string>} */
const optionalDependencies = {};
for (const folder of readdirSync('npm').map((platform) => join('npm', platform))) {
  const manifest = readManifest(folder);
  copyFileSync(join(binaries, manifest.main), join(folder, manifest.main));
  for (const file of ['LICENSE', 'THIRD-PARTY-LICENSES.md']) copyFileSync(file, join(folder, file));
  writeManifest(folder, { ...manifest, version });
  optionalDependencies[manifest.name] = version;
}

/** @type {string[]} */
const files = main.files;
writeManifest('.', { ...main, files: files.filter((path) => !path.startsWith('native')), optionalDependencies });
