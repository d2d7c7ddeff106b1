import { existsSync } from 'node:fs';
import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { cacheDir, findServer, installAtomically, run } from './install.mjs';

/** Resolves to the class path of Maven artifacts, each `group:name:version`, with all that they need to run. */
export async function findJars(name, artifacts) {
  const dir = join(cacheDir, name);
  async function install(target, scratch) {
    const { binDir, env } = await findServer('maven');
    const pom = join(scratch, 'pom.xml');
    await mkdir(scratch);
    await writeFile(pom, pomOf(artifacts));
    const goal = 'org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies';
    const settings = [`-Dmaven.repo.local=${scratch}`, `-DoutputDirectory=${target}`, '-DincludeScope=runtime'];
    const args = ['--batch-mode', '--quiet', '--file', pom, ...settings, goal];
    await run(join(binDir, 'mvn'), args, { env: { ...process.env, ...env } }).catch((error) => {
      throw new Error(`Maven could not resolve ${artifacts.join(', ')}.\n${error.stdout}${error.stderr}`);
    });
  }
  if (!existsSync(dir)) await installAtomically({ label: `${name} with Maven`, dir, install });
  return join(dir, '*');
}

function pomOf(artifacts) {
  const coordinates = (artifact) => {
    const [group, name, version] = artifact.split(':');
    return `<groupId>${group}</groupId><artifactId>${name}</artifactId><version>${version}</version>`;
  };
  const dependencies = artifacts.map((artifact) => `<dependency>${coordinates(artifact)}</dependency>`);
  return `<project><modelVersion>4.0.0</modelVersion>${coordinates('test:jars:0')}
    <dependencies>${dependencies.join('')}</dependencies></project>`;
}
