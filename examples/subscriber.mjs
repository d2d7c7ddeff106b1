// The other end of quick-start.mjs: binds a queue, and prints the next event. Start it first, in another terminal.

import amqp from 'amqplib';

const connection = await amqp.connect(process.env.AMQP_URL ?? 'amqp://localhost');
const channel = await connection.createChannel();
await channel.assertExchange('events', 'topic', { durable: true });
const { queue } = await channel.assertQueue('', { exclusive: true });
await channel.bindQueue(queue, 'events', 'OrderCreated');
console.log('Waiting for an event.');

/** @type {amqp.ConsumeMessage | null} */
const message = await new Promise((resolve) => channel.consume(queue, resolve, { noAck: true }));
console.log(`${message?.properties.type} ${message?.content}`);
await connection.close();
