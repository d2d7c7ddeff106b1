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

/** An INSERT, and with `begins` a BEGIN before it, in one write and one answer. It costs less than pg's own query. */
export class Insert implements Submittable {
  /** Set by pg, from the last argument of `query`. */
  declare callback: (error: Error | null, result?: Inserted) => void;
  private readonly result: Inserted = { rows: 0 };

  constructor(
    readonly text: string,
    readonly values: string[],
    private readonly statement: Named,
    private readonly begins: boolean,
  ) {}

  submit(connection: Connection): void {
    const { name, prepared } = this.statement;
    connection.stream.cork();
    if (this.begins) {
      connection.parse({ name: '', text: 'BEGIN', types: [] }, true);
      connection.bind({}, true);
      connection.execute({}, true);
    }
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
    this.statement.prepared = this.statement.name !== '';
    this.callback(null, this.result);
  }
}
