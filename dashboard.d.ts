import { IncomingMessage, ServerResponse } from 'node:http';

/** What `createOutbox` returned, whatever its event types. */
export interface DashboardOutbox {
	failures(): Promise<unknown>;
}
/** The request of node:http or Express, or Fastify's wrapper of it. */
export type DashboardRequest = IncomingMessage | {
	raw: IncomingMessage;
};
/** The options of {@link createDashboard}. */
export interface DashboardOptions<Request extends DashboardRequest = IncomingMessage> {
	outbox: DashboardOutbox;
	/** Asked for every request, with your framework's request object. Anything but `true` refuses it. */
	authorize(request: Request, access: "read" | "write"): boolean | Promise<boolean>;
	/** Allows retry, edit, discard, pause and resume. By default the page is read-only. */
	actions?: boolean;
	/** The names that the page is opened by, such as `'admin.example.com'`. Loopback names need no entry. */
	hosts?: readonly string[];
	/** Makes a refusal a 401 with this `WWW-Authenticate` header, such as `'Basic realm="outbox"'`. By default it is a 403. */
	challenge?: string;
}
/** Answers every request that it is given, and never rejects. */
export type DashboardHandler<Request extends DashboardRequest = IncomingMessage> = (request: Request, response: ServerResponse | {
	raw: ServerResponse;
	hijack(): unknown;
}) => Promise<void>;
/** Makes a request handler for Express, Fastify or node:http. Give it one path, and all that is below that path. */
export declare function createDashboard<Request extends DashboardRequest = IncomingMessage>(options: DashboardOptions<Request>): DashboardHandler<Request>;

export {};
