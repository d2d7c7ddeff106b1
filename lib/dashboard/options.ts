import type { IncomingMessage } from 'node:http';
import type { Outbox } from '../outbox';
import { boolean, type Check, callback, expected, object, oneOrMany, optional, shortText, withDefault } from '../shape';
import { hostName } from './guard';

/** What `createOutbox` returned, whatever its event types. */
export interface DashboardOutbox {
  failures(): Promise<unknown>;
}

/** The request of node:http or Express, or Fastify's wrapper of it. */
export type DashboardRequest = IncomingMessage | { raw: IncomingMessage };

/** The options of {@link createDashboard}. */
export interface DashboardOptions<Request extends DashboardRequest = IncomingMessage> {
  outbox: DashboardOutbox;
  /** Asked for every request, with your framework's request object. Anything but `true` refuses it. */
  authorize(request: Request, access: 'read' | 'write'): boolean | Promise<boolean>;
  /** Allows retry, edit, discard, pause and resume. By default the page is read-only. */
  actions?: boolean;
  /** The names that the page is opened by, such as `'admin.example.com'`. Loopback names need no entry. */
  hosts?: readonly string[];
  /** Makes a refusal a 401 with this `WWW-Authenticate` header, such as `'Basic realm="outbox"'`. By default it is a 403. */
  challenge?: string;
}

const outbox: Check<Outbox> = (value, path) =>
  typeof Object(value).failures === 'function'
    ? (value as Outbox)
    : expected('what createOutbox returned', value, path);

export const dashboardOptions = object({
  outbox,
  authorize: callback<(request: unknown, access: 'read' | 'write') => unknown>(),
  actions: withDefault(boolean, false),
  hosts: withDefault(oneOrMany(hostName), []),
  challenge: optional(shortText),
});
