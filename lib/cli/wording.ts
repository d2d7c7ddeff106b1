// The library's messages name its own options and methods, and an operator has flags and commands. Only those names
// are replaced, and never the words around them, so a message can be reworded freely.

const FIELD = /^filter\.(\w+)(?:\[\d+\])?/;
const CALL = /\boutbox\.(inbox\.)?(migrate|pause|resume|list|retry|discard|replay)\((\{ id \})?\)/g;

const FLAGS: Record<string, string> = {
  id: 'The id',
  payloadJson: 'The payload',
  olderThanMs: '--older-than',
};

export function inCommandTerms(message: string): string {
  return message
    .replace(FIELD, (_, name: string) => FLAGS[name] ?? `--${name.replace(/[A-Z]/g, '-$&').toLowerCase()}`)
    .replace(/(call )?relay\.dropSlot\(\)/g, (_, call) => `${call ? 'run ' : ''}\`pg-outbox-relay slot drop <name>\``)
    .replaceAll('outbox.migrationSql()', '`pg-outbox-relay migrate --sql`')
    .replace(CALL, (_, inbox, name, id) => `\`pg-outbox-relay ${name}${id ? ' <id>' : ''}${inbox ? ' --inbox' : ''}\``);
}
