import { execFileSync } from 'node:child_process';

export const isRoot = process.getuid() === 0;

const idOfNobody = (flag) => Number(execFileSync('id', [flag, 'nobody'], { encoding: 'utf8' }));

/** The account that servers run under, as `spawn` options. PostgreSQL and PgBouncer refuse to run as root. */
export const serverAccount = isRoot ? { uid: idOfNobody('-u'), gid: idOfNobody('-g') } : {};
