// Just enough of AMQP 0-9-1 to publish one kind of message.

const FRAME = { method: 1, header: 2, body: 3, end: 0xce, overheadBytes: 8 };
const BASIC_CLASS = 60;
const PUBLISH_METHOD = 40;
const MANDATORY = 1;
const PERSISTENT = 2;

// content-type, headers, delivery-mode, message-id, timestamp and type, which then follow in that order.
const PROPERTY_FLAGS = 0b1011_0000_1110_0000;

/**
 * @param {{ channel: number, frameMax: number, exchange: string }} route
 * @param {import('../../harness/plugins.mjs').Message} message
 */
export function encodePublish({ channel, frameMax, exchange }, message) {
  const body = Buffer.from(message.payloadJson);
  const method = [u16(BASIC_CLASS), u16(PUBLISH_METHOD), u16(0), short(exchange), short(message.type), u8(MANDATORY)];
  const header = [
    u16(BASIC_CLASS),
    u16(0),
    u64(body.length),
    u16(PROPERTY_FLAGS),
    short('application/json'),
    table({ aggregate_type: message.aggregateType, aggregate_id: message.aggregateId }),
    u8(PERSISTENT),
    short(message.id),
    u64(Math.floor(message.createdAtMs / 1000)),
    short(message.type),
  ];

  /** @type {(type: number, parts: Buffer[]) => Buffer[]} */
  const frame = (type, parts) => [u8(type), u16(channel), long(parts), u8(FRAME.end)];
  const frames = [...frame(FRAME.method, method), ...frame(FRAME.header, header)];
  const room = frameMax - FRAME.overheadBytes;
  for (let from = 0; from < body.length; from += room) {
    frames.push(...frame(FRAME.body, [body.subarray(from, from + room)]));
  }
  return Buffer.concat(frames);
}

/** @param {number} bytes */
const unsigned = (bytes) => (/** @type {number} */ value) => {
  const buffer = Buffer.allocUnsafe(bytes);
  buffer.writeUIntBE(value, 0, bytes);
  return buffer;
};
const [u8, u16, u32] = [1, 2, 4].map(unsigned);

/** @param {number} value Under 2^32. */
const u64 = (value) => Buffer.concat([u32(0), u32(value)]);

/** @param {string} text */
const short = (text) => Buffer.concat([u8(Buffer.byteLength(text)), Buffer.from(text)]);

/** @param {Buffer[]} parts */
function long(parts) {
  const bytes = Buffer.concat(parts);
  return Buffer.concat([u32(bytes.length), bytes]);
}

/** @param {Record<string, string>} fields */
const table = (fields) =>
  long(Object.entries(fields).flatMap(([name, value]) => [short(name), Buffer.from('S'), long([Buffer.from(value)])]));
