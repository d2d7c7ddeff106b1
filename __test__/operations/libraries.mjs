import { fileURLToPath } from 'node:url';
import { installLibraries } from '../support/libraries.mjs';

await installLibraries(fileURLToPath(new URL('.', import.meta.url)));

export const library = (name) => import(name);
