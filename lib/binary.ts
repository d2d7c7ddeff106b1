// Finds this platform's binary. No bundler can follow these calls, so a bundle builds with no settings for it.

import { existsSync, readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join, resolve } from 'node:path';
import { messageOf, OutboxError } from './errors';

const NAME = 'pg-outbox-relay';
/** As in npm/. */
const PACKAGED = /^(linux-(x64|arm64)-(gnu|musl)|darwin-(x64|arm64)|win32-x64-msvc)$/;
const BUILD = 'run `npm run build` in a checkout on this platform (it needs Rust), and install what `npm pack` makes';

export function loadBinary(): unknown {
  // A bundle in ES module format has no __filename.
  const here = typeof __filename === 'string' ? __filename : resolve(process.argv[1] ?? 'index.js');
  const load = createRequire(here);
  const platform = platformName();
  const file = `${NAME}.${platform}.node`;

  const places = [
    () => join(dirname(here), '..', 'native', file),
    () => join(dirname(here), file),
    () => load.resolve(`${NAME}-${platform}`),
    () => join(dirname(load.resolve(`${NAME}/package.json`)), 'native', file),
    // pnpm lets only a package itself see its dependencies.
    () => createRequire(load.resolve(`${NAME}/package.json`)).resolve(`${NAME}-${platform}`),
  ];
  const path = places.map(attempt).find((each) => each && existsSync(each));
  if (!path) {
    const remedy = PACKAGED.test(platform)
      ? `Install it again on this platform, without --omit=optional, so that it has ${file} or ${NAME}-${platform}. ` +
        `For a bundle, mark ${NAME} as external, or copy that file beside the bundle. To build it, ${BUILD}.`
      : `There is no package for this platform: ${BUILD}.`;
    throw new OutboxError('NATIVE_MISSING', `${NAME} has no binary for ${platform}. ${remedy}`);
  }
  try {
    return load(path);
  } catch (cause) {
    const message = `${NAME}'s binary for ${platform} does not load: ${messageOf(cause)}. To build one, ${BUILD}.`;
    throw new OutboxError('NATIVE_MISSING', message, { cause });
  }
}

/** As napi-rs names it. */
function platformName(): string {
  const { platform, arch } = process;
  if (platform === 'win32') return `${platform}-${arch}-msvc`;
  if (platform !== 'linux') return `${platform}-${arch}`;
  // What this very process is linked with: a machine can have both C libraries.
  const musl = attempt(() => readFileSync('/proc/self/maps', 'utf8').includes('/ld-musl-'));
  return `linux-${arch}-${(musl ?? existsSync('/etc/alpine-release')) ? 'musl' : 'gnu'}`;
}

function attempt<T>(action: () => T): T | undefined {
  try {
    return action();
  } catch {
    return undefined;
  }
}
