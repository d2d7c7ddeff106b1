import { findServer, which } from './install.mjs';
import { freePort, isListening, LOOPBACK } from './ports.mjs';
import { Sandbox } from './sandbox.mjs';

const MEMORY_WATERMARK = 0.6;

// These reach every Erlang VM that the node or rabbitmqctl starts. Left alone, each would listen on all interfaces,
// start an epmd that nothing stops, and spin while it waits for work.
const ERLANG_FLAGS = [
  '-kernel inet_dist_use_interface {127,0,0,1}',
  '-start_epmd false',
  '+sbwt none +sbwtdcpu none +sbwtdio none',
];

/** Starts a throwaway node. `config` is rabbitmq.conf keys, and `tls` is `{ ca, cert, key }` as file paths. */
export async function startRabbitMq({ config, tls, version } = {}) {
  const programs = await findServer('rabbitmq', { version });
  return Sandbox.create('rabbitmq', programs, async (sandbox) => {
    const port = await freePort();
    const tlsPort = tls && (await freePort());
    const epmdPort = await freePort();
    const settings = {
      'listeners.tcp.default': `${LOOPBACK}:${port}`,
      'vm_memory_high_watermark.relative': MEMORY_WATERMARK,
      ...(tls && tlsSettings(sandbox, tls, tlsPort)),
      ...config,
    };
    const configLines = Object.entries(settings).map(([name, value]) => `${name} = ${value}`);
    Object.assign(sandbox.env, {
      ERL_AFLAGS: ERLANG_FLAGS.join(' '),
      ERL_EPMD_ADDRESS: LOOPBACK,
      ERL_EPMD_PORT: epmdPort,
      RABBITMQ_NODENAME: 'rabbit@localhost',
      RABBITMQ_DIST_PORT: await freePort(),
      RABBITMQ_CONFIG_FILE: sandbox.write('rabbitmq.conf', configLines),
      RABBITMQ_CONF_ENV_FILE: sandbox.write('rabbitmq-env.conf', ''),
      RABBITMQ_ADVANCED_CONFIG_FILE: sandbox.write('advanced.config', '[].'),
      RABBITMQ_ENABLED_PLUGINS_FILE: sandbox.write('enabled_plugins', '[].'),
      RABBITMQ_MNESIA_BASE: sandbox.path('data'),
      RABBITMQ_LOG_BASE: sandbox.path('log'),
      RABBITMQ_LOGS: '-',
    });
    await sandbox.launch(which('epmd', sandbox.env.PATH) ?? 'epmd', [], { isReady: () => isListening(epmdPort) });

    let node;
    async function start() {
      if (node?.isRunning) return;
      // Listeners open last, once the queues have recovered.
      const isReady = async () => (await isListening(port)) && (!tls || isListening(tlsPort));
      node = await sandbox.launch('rabbitmq-server', [], { isReady });
    }
    await start();

    const ctl = (...args) => sandbox.run('rabbitmqctl', ['--quiet', ...args.map(String)]);
    return {
      url: `amqp://guest:guest@${LOOPBACK}:${port}`,
      port,
      tlsPort,
      start,
      pid: () => node.pid,
      ctl,
      async alarm(on) {
        await ctl('set_vm_memory_high_watermark', on ? 0 : settings['vm_memory_high_watermark.relative']);
      },
      kill: () => node.end('SIGKILL'),
      stop: () => sandbox.destroy(),
    };
  });
}

function tlsSettings(sandbox, { ca, cert, key }, port) {
  return {
    'listeners.ssl.default': `${LOOPBACK}:${port}`,
    'ssl_options.cacertfile': sandbox.copy(ca, 'ca.pem'),
    'ssl_options.certfile': sandbox.copy(cert, 'cert.pem'),
    'ssl_options.keyfile': sandbox.copy(key, 'key.pem'),
    'ssl_options.verify': 'verify_peer',
    'ssl_options.fail_if_no_peer_cert': false,
  };
}
