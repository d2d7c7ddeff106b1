export { type EnqueuedEvent, enqueuedIn } from './enqueued';
export { createFakeOutbox, type FakeOutbox, type FakeOutboxOptions } from './fake';
