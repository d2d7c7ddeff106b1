import type { IncomingMessage, ServerResponse } from 'node:http';

const MAX_BODY_BYTES = 16 << 20;

const SAFETY_HEADERS = {
  'content-security-policy': [
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
  ].join('; '),
  'x-content-type-options': 'nosniff',
  'cross-origin-resource-policy': 'same-origin',
  'referrer-policy': 'same-origin',
  'cache-control': 'no-store',
};

export interface Answer {
  status?: number;
  headers: Record<string, string>;
  body?: string;
}

export class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
    readonly headers: Record<string, string> = {},
  ) {
    super(message);
  }
}

export function json(value: unknown, status = 200, headers = {}): Answer {
  return { status, headers: { ...headers, 'content-type': 'application/json' }, body: JSON.stringify(value) };
}

export function send(response: ServerResponse, { status = 200, headers, body }: Answer): void {
  // A time-out of the app's, or its authorize function, may have answered already.
  if (!response.headersSent) response.writeHead(status, { ...SAFETY_HEADERS, ...headers }).end(body);
}

/** `parsed` is what a framework's own parser made of the body, if that has read it first. */
export async function readJson(request: IncomingMessage, parsed: unknown): Promise<unknown> {
  let body = parsed;
  if (!request.readableEnded) {
    const chunks: Buffer[] = [];
    let size = 0;
    for await (const chunk of request) {
      size += chunk.length;
      if (size <= MAX_BODY_BYTES) chunks.push(chunk);
    }
    if (size > MAX_BODY_BYTES) throw new Refusal(413, 'The request is over 16 MiB. Use the command for this edit.');
    body = Buffer.concat(chunks);
  }
  try {
    return typeof body === 'string' || Buffer.isBuffer(body) ? JSON.parse(body.toString()) : body;
  } catch {
    throw new Refusal(400, 'The body is not JSON.');
  }
}
