import { type Check, Misfit, text } from '../shape';

const FIELDS = ['type', 'aggregateType', 'aggregateId'];
const template = text(255, { allowEmpty: true });

/** Splits `'orders.{type}'` into `[{ text: 'orders.' }, 'type']`. */
export const addressTemplate: Check<(string | { text: string })[]> = (value, path) =>
  template(value, path)
    .split(/(\$?\{[^}]*\})/)
    .filter((part) => part !== '')
    .map((part) => {
      if (!/[{}]/.test(part)) return { text: part };
      const field = FIELDS.find((name) => part === `{${name}}`);
      if (field) return field;
      throw new Misfit(`${path} has ${JSON.stringify(part)}; it knows {type}, {aggregateType} and {aggregateId}.`);
    });
