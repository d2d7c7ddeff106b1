/**
 * What the services tell each other. Each event's aggregate is the order.
 * @typedef {object} Events
 * @property {{ total: number }} OrderPlaced
 * @property {{ amount: number }} OrderPaid
 * @property {{ insuredFor: number }} OrderShipped
 */

export {};
