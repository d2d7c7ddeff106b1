const loading = import(`../processes/${process.argv[2]}.mjs`);

process.on('message', async (/** @type {{ method: string, args: unknown[] }} */ { method, args }) => {
  try {
    process.send?.({ result: await (await loading)[method](...args) });
  } catch (error) {
    process.send?.({ error });
  }
});

process.on('disconnect', () => process.exit());
