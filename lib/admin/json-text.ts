// A string is not matched whole, since millions of escapes in one would overflow the matcher's stack.
const TOKEN = /\\.|\{\s*\}|\[\s*\]|["{}[\],:]|\s+/g;
/** Indenting grows with the square of the depth. */
const DEEPEST = 32;

/** Lays out valid JSON without parsing it, since a round trip through JavaScript would round its numbers. */
export function indentJson(json: string): string {
  let [depth, isInString] = [0, false];
  const newline = () => `\n${'  '.repeat(Math.min(depth, DEEPEST))}`;
  return json.replace(TOKEN, (token) => {
    if (token === '"') isInString = !isInString;
    if (isInString) return token;
    if (token === '{' || token === '[') {
      depth++;
      return token + newline();
    }
    if (token === '}' || token === ']') {
      depth--;
      return newline() + token;
    }
    if (token === ',') return `,${newline()}`;
    if (token === ':') return ': ';
    return token.replace(/\s/g, '');
  });
}
