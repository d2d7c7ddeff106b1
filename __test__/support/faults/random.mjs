import { createHash } from 'node:crypto';

/** A repeatable stream of choices. Each actor has one of its own, so that no actor's timing changes another's. */
export function seededRandom(seed, actor) {
  let state = createHash('sha256').update(`${seed}/${actor}`).digest().readUInt32LE() || 1;
  const fraction = () => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return (state >>> 0) / 2 ** 32;
  };
  const below = (limit) => Math.floor(fraction() * limit);
  return {
    fraction,
    below,
    pick: (items) => items[below(items.length)],
    shuffled: (items) =>
      items
        .map((item) => ({ item, rank: fraction() }))
        .sort((a, b) => a.rank - b.rank)
        .map(({ item }) => item),
  };
}
