// Node's TLS options, restated for the addon with the meaning that Node gives them.

import { createPrivateKey } from 'node:crypto';
import { readFileSync } from 'node:fs';
import type { ConnectionOptions, PeerCertificate } from 'node:tls';
import { messageOf, OutboxError } from '../errors';
import { anything, type Check, object } from '../shape';

/** The options of Node's `tls.connect` that the relay's connections follow. */
export type TlsOptions = Pick<
  ConnectionOptions,
  'ca' | 'cert' | 'key' | 'pfx' | 'passphrase' | 'servername' | 'rejectUnauthorized' | 'checkServerIdentity'
>;

export interface TlsSettings {
  ca: string;
  cert?: string;
  key?: string;
  /** Base64. */
  pfx?: string;
  passphrase?: string;
  servername?: string;
  verify: 'nothing' | 'chain' | 'chainAndName';
}

export const tlsOptions = object({
  ca: anything,
  cert: anything,
  key: anything,
  pfx: anything,
  passphrase: anything,
  servername: anything,
  rejectUnauthorized: anything,
  checkServerIdentity: anything,
}) as Check<TlsOptions>;

export function tlsSettings(options: TlsOptions, host: string): TlsSettings {
  if ('crl' in options && options.crl) {
    throw new OutboxError('INVALID_OPTION', "The relay's own connections cannot check a revocation list (crl).");
  }
  const [pfx] = [options.pfx].flat();
  const bundle = typeof pfx === 'object' && 'buf' in pfx ? pfx : { buf: pfx };
  return {
    ca: pem(options.ca) ?? trustedByNode(),
    cert: pem(options.cert),
    key: privateKey(options),
    pfx: bundle.buf && Buffer.from(bundle.buf).toString('base64'),
    passphrase: ('passphrase' in bundle && bundle.passphrase) || options.passphrase,
    servername: options.servername,
    verify: verification(options, host),
  };
}

function pem(value: TlsOptions['ca']): string | undefined {
  const parts = [value || []].flat();
  return parts.length === 0 ? undefined : parts.map((part) => Buffer.from(part).toString()).join('\n');
}

function trustedByNode(): string {
  const tls: typeof import('node:tls') & { getCACertificates?(): string[] } = require('node:tls');
  if (tls.getCACertificates) return tls.getCACertificates().join('\n');
  const roots = tls.rootCertificates.join('\n');
  try {
    return `${roots}\n${readFileSync(process.env.NODE_EXTRA_CA_CERTS ?? '', 'utf8')}`;
  } catch {
    return roots; // Node also goes on without a file that it cannot read.
  }
}

function privateKey({ key, passphrase }: TlsOptions): string | undefined {
  const [first] = [key || []].flat();
  if (first === undefined) return undefined;
  const source = typeof first === 'object' && 'pem' in first ? { passphrase, ...first } : { pem: first, passphrase };
  try {
    const decrypted = createPrivateKey({ key: source.pem, passphrase: source.passphrase });
    return decrypted.export({ type: 'pkcs8', format: 'pem' }).toString();
  } catch (cause) {
    const advice = 'Give the PEM text of the key, not its path, and its passphrase if it has one.';
    throw new OutboxError('INVALID_OPTION', `The TLS key cannot be read: ${messageOf(cause)}. ${advice}`, { cause });
  }
}

function verification(options: TlsOptions, host: string): TlsSettings['verify'] {
  const { rejectUnauthorized = process.env.NODE_TLS_REJECT_UNAUTHORIZED !== '0', checkServerIdentity } = options;
  if (rejectUnauthorized === false) return 'nothing';
  if (!checkServerIdentity || checkServerIdentity === require('node:tls').checkServerIdentity) return 'chainAndName';
  // This is how sslmode=verify-ca and most applications switch the name check off.
  if (acceptsAnyone(checkServerIdentity, host)) return 'chain';
  throw new OutboxError(
    'INVALID_OPTION',
    "The relay's own connections cannot run a checkServerIdentity function. " +
      'Give it settings that name the server (servername) and its issuer (ca) instead.',
  );
}

function acceptsAnyone(check: NonNullable<TlsOptions['checkServerIdentity']>, host: string): boolean {
  try {
    return !check(host, { subject: { CN: 'stranger.invalid' } } as PeerCertificate);
  } catch {
    return false;
  }
}
