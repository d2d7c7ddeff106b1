import { SingleBar } from 'cli-progress';

/** Shows a bar on stderr, or a line every two seconds if that is no terminal. Work that ends at once shows nothing. */
export async function withProgress<T>(total: number, work: (onProgress: (count: number) => void) => Promise<T>) {
  const format = '{bar} {value} of {total}, {eta_formatted} left';
  const bar = new SingleBar({ format, noTTYOutput: true, clearOnComplete: true, linewrap: true });
  let isShown = false;
  try {
    return await work((count) => {
      if (isShown) bar.update(count);
      else bar.start(total, count);
      isShown = true;
    });
  } finally {
    bar.stop();
  }
}
