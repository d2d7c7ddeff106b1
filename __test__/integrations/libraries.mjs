// The libraries that users bring. They are large, so they are installed on first use and not with the package's own.

import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { installLibraries } from '../support/libraries.mjs';

const HOME = fileURLToPath(new URL('.', import.meta.url));

/** A path inside the installed libraries. */
export const libraryPath = (path) => join(HOME, 'node_modules', path);
export const library = (name) => import(name);

// Generating a client does not use the schema engine, but Prisma downloads one unless it is given a path.
const OFFLINE = { CHECKPOINT_DISABLE: '1', PRISMA_SCHEMA_ENGINE_BINARY: process.execPath };

await installLibraries(HOME, {
  inputs: ['prisma/schema.prisma'],
  finish: (run) => run(process.execPath, [libraryPath('prisma/build/index.js'), 'generate'], OFFLINE),
});
