import assert from 'node:assert/strict';
import { test } from 'node:test';
import { library } from '../integrations/libraries.mjs';
import { event, migratedOutbox } from '../support/fixture.mjs';
import { drainToList } from '../support/outbox-checks.mjs';
import { openRabbitMq } from '../support/sinks/rabbitmq.mjs';
import { until } from '../support/until.mjs';
import { openQueue } from './queue.mjs';

const { context, propagation, SpanKind, SpanStatusCode, trace } = await library('@opentelemetry/api');
const sdk = await library('@opentelemetry/sdk-trace-node');
const exporter = new sdk.InMemorySpanExporter();
new sdk.NodeTracerProvider({ spanProcessors: [new sdk.SimpleSpanProcessor(exporter)] }).register();

/** Resolves to the span's context. */
function inSpan(work) {
  return trace.getTracer('app').startActiveSpan('request', async (span) => {
    await work();
    span.end();
    return span.spanContext();
  });
}

const traceparent = ({ traceId, spanId }) => `00-${traceId}-${spanId}-01`;
const spansOf = ({ queue }) => exporter.getFinishedSpans().filter(({ name }) => name === `process ${queue}`);

test("the trace at enqueue goes through the broker into the consumer's span, and on with its events", async (t) => {
  const [producing, consuming] = [await migratedOutbox(t), await migratedOutbox(t)];
  const [{ from, sink }, downstream] = [await openQueue(t), await openRabbitMq(t)];
  const seen = [];
  const handler = async ({ attempt }, { enqueue }) => {
    await enqueue(event('next', 1));
    seen.push({ span: trace.getActiveSpan(), tenant: propagation.getActiveBaggage()?.getEntry('tenant')?.value });
    if (attempt === 1) throw new Error('not yet');
  };
  await consuming.outbox.consumer({ from, sink: downstream.sink, handler, retryDelayMs: 1 }).start();
  await producing.outbox.relay({ sink }).start();

  const baggage = propagation.setBaggage(context.active(), propagation.createBaggage({ tenant: { value: 'acme' } }));
  let id;
  const request = await context.with(baggage, () =>
    inSpan(async () => {
      id = await producing.commit(event('a', 1));
    }),
  );
  await until(() => downstream.received.length === 1 && spansOf(from).length === 2);

  const [failed, handled] = spansOf(from);
  for (const span of [failed, handled]) {
    assert.equal(span.kind, SpanKind.CONSUMER);
    assert.equal(traceparent(span.parentSpanContext), traceparent(request));
    assert.equal(span.attributes['messaging.message.id'], id);
  }
  assert.deepEqual(failed.status, { code: SpanStatusCode.ERROR, message: 'not yet' });
  assert.deepEqual([handled.status.code, handled.attributes['outbox.outcome']], [SpanStatusCode.UNSET, 'handled']);
  assert(seen[1].span === handled && seen[1].tenant === 'acme');
  assert.equal(downstream.received[0].headers.traceparent, traceparent(handled.spanContext()));
});

test('a message with no trace, or a broken one, does not join the one that the consumer was made in', async (t) => {
  const [{ outbox }, { from, send }] = [await migratedOutbox(t), await openQueue(t)];
  await inSpan(() => outbox.consumer({ from, handler() {} }).start());
  send('none');
  send('text', { headers: { traceparent: 'nonsense' } });
  send('number', { headers: { traceparent: 7, baggage: true } });
  await until(() => spansOf(from).length === 3);
  for (const span of spansOf(from)) assert.equal(span.parentSpanContext, undefined);
});

test('a handler sink runs in the trace of its event', async (t) => {
  const { outbox, commit } = await migratedOutbox(t);
  const request = await inSpan(() => commit(event('a', 1)));
  await commit(event('a', 2));
  const active = [];
  const publish = () => active.push(trace.getActiveSpan()?.spanContext().spanId);
  await inSpan(() => outbox.relay({ sink: { type: 'handler', publish } }).drain());
  assert.deepEqual(active, [request.spanId, undefined]);
});

test("tracing replaces none of an event's own headers, and makes no event too large", async (t) => {
  const { outbox, commit } = await migratedOutbox(t);
  const own = [{ tenant: 'acme' }, { traceparent: 'mine' }, { full: 'x'.repeat(65_520) }];
  const request = await inSpan(() => commit(own.map((headers) => event('a', 1, { headers }))));
  await commit(event('a', 2));
  assert.deepEqual(
    (await drainToList(outbox)).map(({ headers }) => headers),
    [{ tenant: 'acme', traceparent: traceparent(request) }, own[1], own[2], {}],
  );
});
