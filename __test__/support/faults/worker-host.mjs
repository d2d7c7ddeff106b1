// A process whose relay runs in a worker thread. It outlives the worker, until its parent disconnects.

import { isMainThread, parentPort, Worker, workerData } from 'node:worker_threads';
import { createOutbox } from 'pg-outbox-relay';

if (isMainThread) {
  process.on('message', (job) => {
    const worker = new Worker(new URL(import.meta.url), { workerData: job });
    worker.on('message', () => job.ending === 'terminate' && worker.terminate());
    worker.on('error', () => {});
    worker.on('exit', (code) => process.send(code));
  });
} else {
  const { connectionString, ending } = workerData;
  const outbox = createOutbox({ connectionString });
  const endings = {
    terminate: () => parentPort.postMessage('busy'),
    exit: () => process.exit(3),
    throw: () => setImmediate(() => Promise.reject(new Error('a bug in the worker'))),
    close: () => outbox.close(),
  };
  // The worker ends with calls in flight, and with more on their way from the addon.
  let calls = 0;
  const publish = async () => {
    if (++calls === 20) endings[ending]();
    await new Promise((resolve) => setTimeout(resolve, 5));
  };
  await outbox.relay({ sink: { type: 'handler', publish } }).start();
}
