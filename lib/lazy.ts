// What a process that only enqueues through pg never runs, and so should not spend its start-up on.

export const lazy = {
  get Relay() {
    return (require('./relay') as typeof import('./relay')).Relay;
  },
  get Consumer() {
    return (require('./consumer') as typeof import('./consumer')).Consumer;
  },
  get Session() {
    return (require('./consumer/session') as typeof import('./consumer/session')).Session;
  },
  get sink() {
    return (require('./relay-options') as typeof import('./relay-options')).sink;
  },
  get slotName() {
    return (require('./source') as typeof import('./source')).slotName;
  },
  get postgres() {
    return require('./connection/postgres') as typeof import('./connection/postgres');
  },
  get loadBinary() {
    return (require('./binary') as typeof import('./binary')).loadBinary;
  },
};
