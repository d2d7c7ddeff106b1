// The table, the publication and the slot that the contenders which stream the WAL have in common.

import { createClassicTable } from './classic-table.mjs';

/** @import { Pool } from 'pg' */

/**
 * Names both after the table.
 * @param {Pool} pool
 * @param {string} table
 */
export async function createSlot(pool, table) {
  await pool.query(`CREATE PUBLICATION ${table} FOR TABLE ${table} WITH (publish = 'insert')`);
  await pool.query("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", [table]);
}

/** @param {Pool} pool */
export async function createStreamedTable(pool) {
  await createClassicTable(pool);
  await createSlot(pool, 'outbox');
}
