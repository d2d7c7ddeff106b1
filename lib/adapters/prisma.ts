import { type Adapter, noTransaction, transactionEnded } from './transaction';

interface Prisma {
  $queryRawUnsafe(sql: string, ...values: string[]): PromiseLike<unknown[]>;
  /** A transaction lacks it, though it has `$transaction`. */
  $connect?: unknown;
}

const TRANSACTION_CLOSED = 'P2028';

export function adaptPrisma(handle: Prisma): Adapter | undefined {
  if (typeof handle.$queryRawUnsafe !== 'function') return undefined;
  if (handle.$connect) throw noTransaction('a PrismaClient');
  return {
    async query(sql, values) {
      try {
        return await handle.$queryRawUnsafe(sql, ...values);
      } catch (error) {
        throw Object(error).code === TRANSACTION_CLOSED ? transactionEnded(error) : serverError(error);
      }
    },
  };
}

/** Prisma's `code` is its own. What PostgreSQL said is in `meta`. */
function serverError(error: unknown): unknown {
  const { meta } = Object(error);
  const { originalCode = meta?.code, originalMessage = meta?.message } = meta?.driverAdapterError?.cause ?? {};
  const code = originalCode ?? 'ECONNECTION';
  return meta ? Object.assign(new Error(originalMessage ?? Object(error).message, { cause: error }), { code }) : error;
}
