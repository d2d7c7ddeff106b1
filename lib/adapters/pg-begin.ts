import type { Connection, Submittable } from 'pg';

/** What an INSERT gave: how many rows it wrote, and the first value that it returned. */
export interface Inserted {
  rows: number;
  returned?: string;
}

/** A statement, and whether the server has it under its name already. The empty name lasts for one use. */
export interface Named {
  name: string;
  prepared: boolean;
}

/** BEGIN and an INSERT in one write and one answer. pg's own queries each wait for the last one's. */
export class BeginAndInsert implements Submittable {
  private readonly result: Inserted = { rows: 0 };

  constructor(
    readonly text: string,
    readonly values: string[],
    private readonly statement: Named,
    /** pg replaces it, to apply `query_timeout`. */
    public callback: (error: Error | null, result?: Inserted) => void,
  ) {}

  submit(connection: Connection): void {
    const { name, prepared } = this.statement;
    connection.stream.cork();
    connection.parse({ name: '', text: 'BEGIN', types: [] }, true);
    connection.bind({}, true);
    connection.execute({}, true);
    if (!prepared) {
      // An attempt that failed may have left it behind.
      connection.close({ type: 'S', name }, true);
      connection.parse({ name, text: this.text, types: [] }, true);
    }
    connection.bind({ statement: name, values: this.values }, true);
    connection.execute({}, true);
    connection.sync();
    connection.stream.uncork();
  }

  handleDataRow({ fields }: { fields: string[] }): void {
    this.result.returned = fields[0];
  }

  handleCommandComplete({ text }: { text: string }): void {
    if (text.startsWith('INSERT')) this.result.rows = Number(text.slice('INSERT 0 '.length));
  }

  handleError(error: Error): void {
    this.callback(error);
  }

  handleReadyForQuery(): void {
    this.callback(null, this.result);
  }
}
