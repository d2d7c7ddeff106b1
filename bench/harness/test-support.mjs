// The tests' throwaway servers and proxy. They carry no types, so they are typed here, and imported by a computed
// path that the type checker does not follow.

/** @typedef {{ url: string, pid(): number, start(): Promise<unknown>, stop(): Promise<unknown> }} Server */

/** @param {string} path */
const load = (path) => import(`../../__test__/support/${path}.mjs`);

/** @type {() => Promise<Server & { crash(): Promise<unknown> }>} */
export const startPostgres = async () => (await load('servers/postgres')).startPostgres();

/** @type {() => Promise<Server & { kill(): Promise<unknown> }>} */
export const startRabbitMq = async () => (await load('servers/rabbitmq')).startRabbitMq();

/** @type {(options: object) => Promise<{ brokers: string, version: string, pid(): number, stop(): Promise<unknown> }>} */
export const startKafka = async (options) => (await load('servers/kafka')).startKafka(options);

/** @type {(url: string, delayMs: number) => Promise<{ url: string }>} */
export const startProxy = async (url, delayMs) => (await load('proxy')).startProxy(url, { delayMs });

/** @type {() => Promise<{ binDir: string }>} */
export const findJava = async () => (await load('servers/install')).findServer('java');

/** @type {(name: string, artifacts: string[]) => Promise<string>} */
export const findJars = async (name, artifacts) => (await load('servers/maven')).findJars(name, artifacts);

/** @typedef {{ transaction(work: (handle: any) => Promise<unknown>): Promise<unknown> }} Orm */

/** @type {(name: string, url: string) => Promise<Orm>} */
export const openOrm = async (name, url) => (await load('../integrations/orms')).ORMS[name](url);
