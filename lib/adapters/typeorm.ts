import { type Adapt, type Adapter, noTransaction, transactionEnded } from './transaction';

interface QueryRunner {
  isTransactionActive?: boolean;
  isReleased?: boolean;
  databaseConnection?: unknown;
}

/** A QueryRunner, an EntityManager, a Repository or a DataSource. */
interface TypeOrm extends QueryRunner {
  createQueryBuilder?: unknown;
  queryRunner?: QueryRunner;
}

export function adaptTypeOrm(handle: TypeOrm, adapt: Adapt): Adapter | undefined {
  const isRunner = typeof handle.isTransactionActive === 'boolean';
  if (!isRunner && typeof handle.createQueryBuilder !== 'function') return undefined;
  const runner = isRunner ? handle : handle.queryRunner;
  if (runner?.isReleased) throw transactionEnded();
  if (!runner?.isTransactionActive || !runner.databaseConnection) throw noTransaction("TypeORM's pool or a connection");
  return adapt(runner.databaseConnection);
}
