const WORDS = /\b(?:commit|end|abort|rollback|prepare)\b/i;
const STATEMENT =
  /(?:^|;)\s*(?:commit|end|abort|prepare\s+transaction|rollback(?!\s+(?:(?:work|transaction)\s+)?to\b))\b/i;
/** Comments, the three kinds of string, quoted names, and the body of a function that is written without quotes. */
const NOT_STATEMENTS =
  /--.*|\/\*[\s\S]*?\*\/|\be'[^'\\]*(?:(?:\\[\s\S]|'')[^'\\]*)*'|'[^']*'|(?<![\w$])(\$\w*\$)[\s\S]*?\1|"[^"]*"|\bbegin\s+atomic\b[\s\S]*?;\s*end\b/gi;

/** Whether any statement of a script would commit or roll back. */
export function endsTransaction(sql: string): boolean {
  return WORDS.test(sql) && STATEMENT.test(sql.replace(NOT_STATEMENTS, ' '));
}
