import { type Adapt, type Adapter, noTransaction, transactionEnded } from './transaction';

interface Sequelize {
  /** Only the instance has it. */
  getQueryInterface?: unknown;
  sequelize?: unknown;
  afterCommit?: unknown;
  connection?: unknown;
  finished?: string;
  parent?: Sequelize;
}

export function adaptSequelize(handle: Sequelize, adapt: Adapt): Adapter | undefined {
  if (typeof handle.getQueryInterface === 'function') throw noTransaction('a Sequelize instance');
  if (!handle.sequelize || typeof handle.afterCommit !== 'function') return undefined;
  for (let each: Sequelize | undefined = handle; each; each = each.parent) if (each.finished) throw transactionEnded();
  return adapt(handle.connection);
}
