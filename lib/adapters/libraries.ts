// Where an ORM's connection can be reached, statements go straight to it. It knows for certain whether a transaction
// is open and when that ends, and the ORM cannot copy a payload into its log or its errors.

import { adaptCustom } from './custom';
import { adaptDrizzle } from './drizzle';
import { adaptKnex } from './knex';
import { adaptKysely } from './kysely';
import { adaptMikroOrm } from './mikro-orm';
import { adaptPostgresJs } from './postgres-js';
import { adaptPrisma } from './prisma';
import { adaptSequelize } from './sequelize';
import { type Adapt, type Adapter, notInTransaction } from './transaction';
import { adaptTypeOrm } from './typeorm';

/** Each answers `undefined` for another library's handle, and throws for one of its own that is no open transaction. */
const LIBRARIES: ((handle: never, adapt: Adapt) => Adapter | undefined)[] = [
  adaptPrisma,
  adaptPostgresJs,
  adaptKnex,
  adaptKysely,
  adaptDrizzle,
  adaptMikroOrm,
  adaptTypeOrm,
  adaptSequelize,
  // Last, since several of the others have a `query` too.
  adaptCustom,
];

export function adaptLibrary(handle: object, adapt: Adapt): Adapter {
  for (const library of LIBRARIES) {
    const adapter = library(handle as never, adapt);
    if (adapter) return adapter;
  }
  throw notInTransaction('The first argument is not a database client');
}
