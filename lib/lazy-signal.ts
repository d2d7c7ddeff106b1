/** The `signal` of one call of a user's handler. Few handlers read it, and making one costs more than the call. */
export class LazySignal {
  #controller: AbortController | undefined;

  get controller(): AbortController {
    this.#controller ??= new AbortController();
    return this.#controller;
  }

  /** What the handler is given: these fields, and the signal. */
  contextWith<Fields extends object>(fields: Fields): Fields & { readonly signal: AbortSignal } {
    return Object.assign(new Context(this), fields);
  }

  abort(why: string): void {
    this.controller.abort(new Error(`The handler was abandoned: ${why}.`));
  }
}

/** The getter is its own, so that a spread copies it, and is the same for all, so that V8 makes them fast. */
class Context {
  declare readonly signal: AbortSignal;
  readonly #lazy: LazySignal;

  static readonly #property = {
    enumerable: true,
    get(this: Context) {
      return this.#lazy.controller.signal;
    },
  };

  constructor(lazy: LazySignal) {
    this.#lazy = lazy;
    Object.defineProperty(this, 'signal', Context.#property);
  }
}
