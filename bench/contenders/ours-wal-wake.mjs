// Our own table, with the WAL as the only wake-up.

import ours from './ours.mjs';
import { openWalRelay } from './ours-wal.mjs';

/** @type {import('../harness/plugins.mjs').Contender} */
export default { ...ours, open: (context) => openWalRelay(context, 'wal') };
