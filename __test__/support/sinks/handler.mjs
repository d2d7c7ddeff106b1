export async function openHandler() {
  const received = [];
  const publish = async (event) => {
    await new Promise(setImmediate);
    received.push({ ...event, body: event.payloadJson === undefined ? event.payload : Buffer.from(event.payloadJson) });
  };
  return { sink: { type: 'handler', publish }, received, settled: async () => {} };
}
