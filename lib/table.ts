import { text } from './shape';

export const schemaName = text(63);
/** PostgreSQL cuts names at 63 bytes, and the table's indexes and companions add up to 15 to its name. */
export const tableName = text(48);

const quote = (name: string) => `"${name.replaceAll('"', '""')}"`;

export class Table {
  /** The quoted name. Without a schema, the connection's `search_path` finds it. */
  readonly sql: string;

  constructor(
    readonly name = 'outbox',
    readonly schema?: string,
  ) {
    this.sql = this.companion('');
  }

  companion(suffix: string): string {
    const name = quote(this.name + suffix);
    return this.schema === undefined ? name : `${quote(this.schema)}.${name}`;
  }

  mayBe(other: Table): boolean {
    return this.name === other.name && (this.schema ?? other.schema) === (other.schema ?? this.schema);
  }
}
