// Finds a server's programs: those on the machine if there are any, else a copy installed once into a cache folder.

import { execFile, spawnSync } from 'node:child_process';
import { existsSync, readdirSync, realpathSync } from 'node:fs';
import { chmod, mkdir, mkdtemp, readFile, rm, symlink, writeFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { delimiter, dirname, join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { isRoot, serverAccount } from './account.mjs';
import { reapOnExit } from './reaper.mjs';

// Root's servers run under another account, which cannot read root's home.
const defaultCacheDir = join(isRoot ? '/var/cache' : join(homedir(), '.cache'), 'pg-outbox-relay');
export const cacheDir = resolve(process.env.TEST_SERVER_CACHE || defaultCacheDir);

const SERVERS = {
  postgres: {
    programs: ['postgres', 'initdb'],
    versionVariable: 'TEST_POSTGRES_VERSION',
    conda: { name: 'postgresql', defaultVersion: '18', binDir: 'bin' },
    debian: { name: 'postgresql', binDirs: (root) => newestFirst(join(root, 'usr/lib/postgresql'), 'bin') },
  },
  rabbitmq: {
    // Only the real scripts have rabbitmq-env beside them. The wrappers on PATH insist on the system's account and data.
    programs: ['rabbitmq-server', 'rabbitmqctl', 'rabbitmq-env'],
    versionVariable: 'TEST_RABBITMQ_VERSION',
    conda: { name: 'rabbitmq-server', defaultVersion: '4.2.5', binDir: 'lib/rabbitmq/sbin' },
    debian: { name: 'rabbitmq-server', binDirs: (root) => [join(root, 'usr/lib/rabbitmq/bin')] },
  },
  pgbouncer: {
    programs: ['pgbouncer'],
    debian: { name: 'pgbouncer', binDirs: (root) => [join(root, 'usr/sbin')] },
  },
  // conda-forge's prometheus comes without it.
  promtool: {
    programs: ['promtool'],
    debian: { name: 'prometheus', binDirs: (root) => [join(root, 'usr/bin')] },
  },
  chromium: {
    programs: ['chromium'],
    debian: { name: 'chromium', binDirs: (root) => [join(root, 'usr/lib/chromium')] },
  },
  // Only ever asked for by version.
  node: { programs: ['node'], conda: { name: 'nodejs', binDir: 'bin' } },
  // Debian's Java and Maven link into /etc and do not run unpacked, so for them Debian is only the advice.
  java: {
    programs: ['java'],
    isRecent: (binDir) => majorVersionOfJava(binDir) >= 17,
    conda: { name: 'openjdk', defaultVersion: '17', binDir: 'lib/jvm/bin' },
    debian: { name: 'default-jre-headless', brew: 'openjdk', mustInstall: true, binDirs: () => [] },
  },
  maven: {
    programs: ['mvn'],
    conda: { name: 'maven', defaultVersion: '3.9', binDir: 'bin' },
    debian: { name: 'maven', mustInstall: true, binDirs: () => [] },
  },
};

/** Resolves to `{ binDir, env }`: where the programs of a server in `SERVERS` are, and the variables that they need. */
export async function findServer(name, { version } = {}) {
  const server = SERVERS[name];
  version ??= server.versionVariable && process.env[server.versionVariable];
  const onMachine = !version && findOnMachine(server);
  if (onMachine) return { binDir: onMachine, env: { PATH: process.env.PATH } };

  const sources = version ? [condaForge(server, version)] : [server.conda && condaForge(server), debian(server)];
  const offered = sources.filter(Boolean);
  const cached = offered.find((source) => existsSync(source.dir));
  if (cached) return cached.programs();

  const failures = [];
  for (const source of offered) {
    try {
      await installAtomically(source);
      return source.programs();
    } catch (error) {
      failures.push(`${source.label}: ${error.message.trim()}`);
    }
  }
  throw new Error(`Could not install ${name}.\n${failures.join('\n')}\nRun: ${offered.at(-1).command}`);
}

function majorVersionOfJava(binDir) {
  const { stdout } = spawnSync(join(binDir, 'java'), ['--version'], { encoding: 'utf8' });
  return Number(/\d+/.exec(stdout ?? '')?.[0]);
}

/** The real path of the first `program` on a PATH. */
export function which(program, path) {
  const found = path.split(delimiter).find((dir) => existsSync(join(dir, program)));
  return found && realpathSync(join(found, program));
}

function findOnMachine({ programs, debian, isRecent = () => true }) {
  const onPath = which(programs[0], process.env.PATH);
  const binDirs = [...(onPath ? [dirname(onPath)] : []), ...debian.binDirs('/')];
  const canRun = (path) => spawnSync('/bin/sh', ['-c', 'test -x "$0"', path], serverAccount).status === 0;
  const isComplete = (dir) => programs.every((file) => existsSync(join(dir, file)));
  return binDirs.find((dir) => canRun(join(dir, programs[0])) && isComplete(dir) && isRecent(dir));
}

function condaForge({ conda }, version = conda.defaultVersion) {
  const dir = join(cacheDir, `${conda.name}-${version}`);
  const create = ['create', '--yes', '--override-channels', '--channel', 'conda-forge', `${conda.name}=${version}`];
  return {
    label: `${conda.name} ${version} from conda-forge`,
    command: `conda ${create.join(' ')} --prefix ${dir}`,
    dir,
    install: (target, scratch) =>
      run('micromamba', [...create, '--quiet', '--prefix', target, '--root-prefix', scratch]),
    programs: () => ({ binDir: join(dir, conda.binDir), env: { PATH: pathWith(join(dir, 'bin')) } }),
  };
}

/** Unpacks a package and its missing dependencies. Unlike installing them, that needs no root and starts no service. */
function debian({ debian }) {
  const dir = join(cacheDir, `${debian.name}-debian`);
  return {
    label: `${debian.name} from Debian`,
    command:
      process.platform === 'darwin'
        ? `brew install ${debian.brew ?? debian.name.replace('-server', '')}`
        : `sudo apt-get install ${debian.name}`,
    dir,
    async install(target, scratch) {
      if (debian.mustInstall) throw new Error('it runs only when it is installed');
      const [lists, archives] = [join(scratch, 'lists'), join(scratch, 'archives')];
      for (const folder of [lists, archives]) await mkdir(join(folder, 'partial'), { recursive: true });
      const options = [`Dir::State::Lists=${lists}`, `Dir::Cache=${scratch}`, 'Debug::NoLocking=true'];
      const apt = (...args) => run('apt-get', [...options.flatMap((option) => ['-o', option]), '-qq', ...args]);
      await apt('update');
      await apt('install', '--download-only', '--reinstall', '--no-install-recommends', debian.name);
      for (const file of readdirSync(archives).filter((name) => name.endsWith('.deb'))) {
        await run('dpkg', ['--extract', join(archives, file), target]);
      }
      await relocateErlang(target);
    },
    programs() {
      const libraries = ['lib', 'usr/lib'].flatMap((lib) => newestFirst(join(dir, lib)));
      const env = {
        PATH: pathWith(join(dir, 'usr/bin')),
        LD_LIBRARY_PATH: libraries.filter((path) => path.includes('-linux-')).join(delimiter),
      };
      return { binDir: debian.binDirs(dir)[0], env };
    },
  };
}

/** Debian's `erl` script has its home written into it, and ignores ERL_ROOTDIR. */
async function relocateErlang(root) {
  const home = join(root, 'usr/lib/erlang');
  const erl = join(home, 'bin/erl');
  if (!existsSync(erl)) return;
  const script = await readFile(erl, 'utf8');
  await writeFile(erl, script.replaceAll('ROOTDIR=/usr/lib/erlang', `ROOTDIR="${home}"`));
}

/**
 * Installs into a private folder and publishes it with a symlink, since a conda environment cannot be moved. Of two
 * racing processes one link wins, and a killed install leaves neither a lock nor half a server.
 */
export async function installAtomically({ label, dir, install }) {
  console.error(`Installing ${label} into ${dir}`);
  await mkdir(cacheDir, { recursive: true });
  const attempt = await mkdtemp(`${dir}.`);
  const keepAttempt = reapOnExit({ dir: attempt });
  const [target, scratch] = [join(attempt, 'root'), join(attempt, 'scratch')];
  try {
    await chmod(attempt, 0o755);
    await install(target, scratch);
    await rm(scratch, { recursive: true, force: true });
    await symlink(target, dir);
  } catch (error) {
    await rm(attempt, { recursive: true, force: true });
    if (!existsSync(dir)) throw error;
  } finally {
    keepAttempt();
  }
}

function newestFirst(parent, suffix = '') {
  const names = existsSync(parent) ? readdirSync(parent) : [];
  return names.sort((a, b) => b.localeCompare(a, 'en', { numeric: true })).map((name) => join(parent, name, suffix));
}

const pathWith = (dir) => `${dir}${delimiter}${process.env.PATH}`;
export const run = (program, args, options) => promisify(execFile)(program, args, { maxBuffer: Infinity, ...options });
