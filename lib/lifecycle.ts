import type { Owner } from './owner';

/**
 * Starting and stopping, for a relay or a consumer. Both are idempotent. Every step waits for the last stop and for
 * nothing else, so steps take effect in the order of the calls, and a stop never waits for a start.
 */
export class Lifecycle {
  private stopped: Promise<void> = Promise.resolve();
  private started: Promise<void> | undefined;
  private detach = () => {};

  constructor(
    private readonly owner: Owner,
    private readonly service: { stop(): Promise<void> },
  ) {}

  /** Keeps the process alive until `stop`. `subscribe` returns the function that undoes it. */
  start(subscribe: () => () => void, begin: () => Promise<unknown>): Promise<void> {
    if (this.started) return this.started;
    const release = this.owner.hold(this.service);
    const started = this.stopped.then(async () => {
      const [keepAlive, unsubscribe] = [setInterval(() => {}, 2 ** 30), subscribe()];
      const detach = () => {
        clearInterval(keepAlive);
        unsubscribe();
        release();
      };
      this.detach = detach;
      await begin().catch((error) => {
        if (this.started === started) this.started = undefined;
        detach();
        throw error;
      });
    });
    this.started = started;
    return started;
  }

  stop(end: () => Promise<void>): Promise<void> {
    this.started = undefined;
    const stopping = this.stopped.then(end).finally(() => this.detach());
    // A failure is for this caller alone, and not for the steps that follow.
    this.stopped = stopping.catch(() => {});
    return stopping;
  }

  /** Runs work that needs no start, and that closing the outbox must stop. */
  run<T>(work: () => Promise<T>): Promise<T> {
    return this.stopped.then(work).finally(this.owner.hold(this.service));
  }
}
