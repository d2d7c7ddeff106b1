const FLAGS: Record<string, string> = {
  id: 'The id',
  payloadJson: 'The payload',
  olderThanMs: '--older-than',
};

/** The library's messages name its own options and methods, and an operator has flags and commands. */
export function inCommandTerms(message: string): string {
  const flag = (name: string) => FLAGS[name] ?? `--${name.replace(/[A-Z]/g, '-$&').toLowerCase()}`;
  return message
    .replace(/^filter\.(\w+)(\[\d+\])?/, (_, name) => flag(name))
    .replace('a valid Date, or text with', "a time ago such as '2h', or have")
    .replace(/\boutbox\.(migrate|resume)\(\)/g, '`pg-outbox-relay $1`')
    .replace(/\boutbox\.(retry|discard)\(\{ id \}\)/g, '`pg-outbox-relay $1 <id>`');
}
