import { execFile } from 'node:child_process';
import { mkdtemp, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { reapOnExit } from './reaper.mjs';

// In place of the machine's openssl.cnf, whose defaults would mark every certificate as a CA.
const OPENSSL_CONFIG = `
[req]
distinguished_name = subject
[subject]
[authority]
basicConstraints = critical, CA:TRUE
keyUsage = critical, keyCertSign
[server]
extendedKeyUsage = serverAuth
subjectAltName = DNS:localhost, IP:127.0.0.1
[wrong-name]
extendedKeyUsage = serverAuth
subjectAltName = DNS:wrong-name.invalid
[client]
extendedKeyUsage = clientAuth
`;

/**
 * Makes PEM files that last as long as this process. `ca` and `otherCa` are paths. `server`, `client` and `wrongName`
 * are signed by `ca`, and each is `{ ca, cert, key }`, as the servers' `tls` option takes it.
 */
export async function makeCertificates({ clientName = 'postgres' } = {}) {
  const dir = await mkdtemp(join(tmpdir(), 'outbox-certificates-'));
  reapOnExit({ dir });
  await writeFile(join(dir, 'openssl.cnf'), OPENSSL_CONFIG);
  const openssl = (command, ...args) => promisify(execFile)('openssl', [...command.split(' '), ...args], { cwd: dir });
  const request = (name, commonName, flags) =>
    openssl(`req -config openssl.cnf -newkey rsa:2048 -nodes -keyout ${name}.key ${flags} -subj`, `/CN=${commonName}`);

  async function authority(name) {
    await request(name, `Outbox test ${name}`, `-x509 -extensions authority -days 30 -out ${name}.pem`);
    return join(dir, `${name}.pem`);
  }

  async function leaf(name, commonName) {
    await request(name, commonName, `-out ${name}.csr`);
    const signer = '-CA ca.pem -CAkey ca.key -CAcreateserial -sha256 -days 30';
    await openssl(`x509 -req -in ${name}.csr ${signer} -extfile openssl.cnf -extensions ${name} -out ${name}.pem`);
    return { ca: join(dir, 'ca.pem'), cert: join(dir, `${name}.pem`), key: join(dir, `${name}.key`) };
  }

  return {
    ca: await authority('ca'),
    otherCa: await authority('other-ca'),
    server: await leaf('server', 'localhost'),
    client: await leaf('client', clientName),
    wrongName: await leaf('wrong-name', 'wrong-name.invalid'),
  };
}
