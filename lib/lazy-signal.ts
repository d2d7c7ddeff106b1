/** The `signal` of one call of a user's handler. Few handlers read it, and making one costs more than the call. */
export class LazySignal {
  #controller: AbortController | undefined;

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    return this.#controller.signal;
  }

  abort(why: string): void {
    this.#controller ??= new AbortController();
    this.#controller.abort(new Error(`The handler was abandoned: ${why}.`));
  }
}
