import type { RequestListener } from 'node:http';
import { messageOf } from '../errors';
import type { Relay } from '../relay';

/** They need no login, so they give a reason's code and not its message, which names servers and events. */
export function probes(relay: Relay): RequestListener {
  return async (request, response) => {
    const answer = (status: number, type: string, body: string) =>
      void response.writeHead(status, { 'content-type': type }).end(body);
    const path = request.url?.split('?')[0];
    if (path === '/healthz' || path === '/readyz') {
      const { alive, delivering, reason } = relay.health();
      const isWell = path === '/healthz' ? alive : delivering;
      answer(isWell ? 200 : 503, 'application/json', JSON.stringify({ alive, delivering, reason: reason?.code }));
    } else if (path === '/metrics') {
      await relay.metrics().then(
        (text) => answer(200, 'text/plain; version=0.0.4; charset=utf-8', text),
        (error) => answer(503, 'text/plain', messageOf(error)),
      );
    } else {
      answer(404, 'text/plain', 'Try /metrics, /healthz or /readyz.\n');
    }
  };
}
