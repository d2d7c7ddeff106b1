const WORDS = /\b(?:commit|end|abort|rollback|prepare)\b/i;
const STATEMENT =
  /(?:^|;)\s*(?:commit|end|abort|prepare\s+transaction|rollback(?!\s+(?:(?:work|transaction)\s+)?to\b))\b/i;
/** A function that is written without quotes has statements of its own, and then an END. */
const FUNCTION_BODY = /\bbegin\s+atomic\b.*?;\s*end\b/gis;

/** Whether any statement of a script would commit or roll back. */
export function endsTransaction(sql: string): boolean {
  return WORDS.test(sql) && STATEMENT.test(withoutText(sql).replace(FUNCTION_BODY, ' '));
}

/** Takes out comments, strings and quoted names. */
function withoutText(sql: string): string {
  const opening = /--|\/\*|\be'|['"]|(?<![\w$])\$[\w\u0080-\uffff]*\$/gi;
  let [rest, from] = ['', 0];
  for (let match = opening.exec(sql); match; match = opening.exec(sql)) {
    rest += `${sql.slice(from, match.index)} `;
    from = opening.lastIndex = endOf(match[0], sql, opening.lastIndex);
  }
  return rest + sql.slice(from);
}

function endOf(opener: string, sql: string, from: number): number {
  if (opener === '/*') return endOfNested(/\/\*|\*\//g, { '/*': 1, '*/': -1 }, sql, from);
  if (opener.toLowerCase() === "e'") return endOfNested(/\\.|''?/gs, { "'": -1 }, sql, from);
  const closer = opener === '--' ? '\n' : opener;
  const at = sql.indexOf(closer, from);
  return at < 0 ? sql.length : at + closer.length;
}

/** `steps` says which of the tokens go a level in or out. */
function endOfNested(tokens: RegExp, steps: Record<string, number>, sql: string, from: number): number {
  tokens.lastIndex = from;
  for (let depth = 1; depth > 0; ) {
    const token = tokens.exec(sql);
    if (!token) return sql.length;
    depth += steps[token[0]] ?? 0;
  }
  return tokens.lastIndex;
}
