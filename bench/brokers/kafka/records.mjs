// What all contenders agree on: the address and the layout of a record.

/** @import { Message, Sink } from '../../harness/plugins.mjs' */

export const PARTITIONS = 6;

/** @param {Sink} sink */
export const brokerOf = ({ url }) => new URL(url).host;

/** @param {Sink} sink */
export const topicOf = ({ topicPrefix }, aggregateType = 'Order') => `${topicPrefix}.${aggregateType}`;

/** @param {Message} message */
export const toRecord = ({ id, aggregateType, aggregateId, type, payloadJson }) => ({
  key: aggregateId,
  value: payloadJson,
  headers: { id, type, aggregate_type: aggregateType },
});

/**
 * @param {import('kafkajs').KafkaMessage} record
 * @returns {Message}
 */
export function fromRecord({ key, value, timestamp, headers = {} }) {
  const { id, type, aggregate_type: aggregateType, ...others } = headers;
  if (!(key && value && id && type && aggregateType) || Object.keys(others).length > 0) {
    throw new Error(
      `A record's key or headers differ from those that all contenders must send: ${Object.keys(headers)}`,
    );
  }
  return {
    id: String(id),
    aggregateType: String(aggregateType),
    aggregateId: String(key),
    type: String(type),
    payloadJson: String(value),
    createdAtMs: Number(timestamp),
  };
}
