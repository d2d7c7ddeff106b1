import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import ts from 'typescript';
import '../integrations/libraries.mjs';
import { runNode } from '../support/node-script.mjs';

test("a handler's client has the type of its ORM's transaction, with no annotation", async (t) => {
  await runNode(t, ['node_modules/typescript/bin/tsc', '--project', '__test__/integrations/types']);
});

for (const file of ['index.d.ts', 'dashboard.d.ts', 'testing.d.ts']) {
  test(`every name that ${file} exports, and every method of its classes, has TSDoc`, () => {
    const source = ts.createSourceFile(file, readFileSync(new URL(`../../${file}`, import.meta.url), 'utf8'), 99, true);
    const exported = source.statements.filter((node) => ts.getCombinedModifierFlags(node) & ts.ModifierFlags.Export);
    const methods = exported
      .filter(ts.isClassDeclaration)
      .flatMap(({ members }) => members.filter(ts.isMethodDeclaration));
    assert(exported.length > 0);
    const bare = [...exported, ...methods].filter((node) => ts.getJSDocCommentsAndTags(node).length === 0);
    assert.deepEqual(
      bare.map((node) => node.name?.text),
      [],
    );
  });
}
