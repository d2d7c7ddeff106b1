import { createHash, timingSafeEqual } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import { hostname, networkInterfaces } from 'node:os';
import type { Command } from 'commander';
import { createDashboard } from '../dashboard';
import { isLoopback } from '../dashboard/guard';
import { onOutbox, setting, stopSignal } from './context';
import { bracketed, parseAddress, serve } from './server';
import { print } from './terminal';
import { commaList, misuse } from './values';

const SHORTEST_TOKEN = 16;

interface Flags {
  listen: string;
  actions?: boolean;
  token?: string;
  allowHost?: string[];
}

export function addDashboardCommand(program: Command): void {
  const command = program
    .command('dashboard')
    .description('serve the dashboard')
    .option('--listen <[host:]port>', 'any host but the loopback address needs a token', '127.0.0.1:9465')
    .option('--actions', 'allow retry, edit, discard, pause and resume')
    .addOption(setting('--token <token>', 'the password, with any user name', 'OUTBOX_DASHBOARD_TOKEN'))
    .option('--allow-host <names>', 'more names that the page is opened by; needs a token', commaList);

  onOutbox<Flags>(command, async ({ outbox, flags: { listen, actions, token, allowHost = [] } }) => {
    const address = parseAddress(listen);
    const isLocal = isLoopback(address.host);
    if (token === undefined && (!isLocal || allowHost.length > 0)) {
      misuse('Beyond the loopback address the dashboard needs a token. Set OUTBOX_DASHBOARD_TOKEN.');
    }
    if (token !== undefined && token.length < SHORTEST_TOKEN) {
      misuse(`The token must have at least ${SHORTEST_TOKEN} characters. Make one with: openssl rand -hex 16`);
    }
    const handler = createDashboard({
      outbox,
      actions,
      hosts: [...allowHost, ...(isLocal ? [] : ownNames(address.host))],
      authorize: (request) => token === undefined || timingSafeEqual(digest(tokenOf(request)), digest(token)),
      challenge: 'Basic realm="pg-outbox-relay", charset="UTF-8"',
    });
    const stopping = stopSignal();
    const server = await serve(address, handler);
    print(`The dashboard is at ${server.url}${actions ? '' : ' (read-only; --actions allows changes)'}`);
    await stopping;
    server.close();
  });
}

function ownNames(host: string): string[] {
  const addresses = Object.values(networkInterfaces()).flatMap((each = []) => each.map(({ address }) => address));
  return [host, hostname(), ...addresses].map(bracketed);
}

/** Basic makes the browser ask for the token, which keeps it out of URLs and cookies. */
function tokenOf({ headers }: IncomingMessage): string {
  const [, scheme, value = ''] = /^(basic|bearer) +(.+)$/i.exec(headers.authorization ?? '') ?? [];
  if (scheme?.toLowerCase() !== 'basic') return value;
  const login = Buffer.from(value, 'base64').toString();
  return login.slice(login.indexOf(':') + 1);
}

const digest = (text: string) => createHash('sha256').update(text).digest();
