import type { Source } from "../sources/source";
import type { Faults } from "./faults";
import { at, type Progress, type Upload } from "./program";
import { Scatter } from "./scatter";
import { planWindows } from "./windows";

// A lane holds one window that it is reading and one that the GPU has yet to take. With the scratch window that makes
// 72 MiB, which leaves room under the bound of 128 MiB for the browser's own network buffers.
const WINDOW_BYTES = 8 << 20;
const LANES = 4;

interface Target {
  queue: GPUQueue;
  buffers: GPUBuffer[];
  faults: Faults;
}

/** Streams weights from the file into their planes. Lanes take windows in turn, so reading overlaps writing. */
export async function uploadWeights(
  uploads: Upload[],
  source: Source,
  { queue, buffers, faults }: Target,
  progress: Progress,
  signal: AbortSignal,
): Promise<void> {
  const windows = planWindows(uploads, WINDOW_BYTES);
  if (windows.length === 0) return;
  const total = windows.reduce((sum, { length }) => sum + length, 0);
  const longest = windows.reduce((most, { length }) => Math.max(most, length), 0);
  const scatter = new Scatter(Math.min(LANES, windows.length), longest);
  const remaining = windows.values();
  let done = 0;

  async function lane(held: Uint8Array<ArrayBuffer>): Promise<void> {
    let taken: Promise<unknown> | undefined;
    for (const { start, length, runs } of remaining) {
      await Promise.all([source.readInto(start, held.subarray(0, length)), faults.check(taken)]);
      signal.throwIfAborted(); // another lane or a shader has failed
      for (const run of runs) {
        for (const plane of run.upload.planes) {
          const offset = plane.offset + run.firstBlock * plane.size;
          queue.writeBuffer(at(buffers, run.upload.buffer), offset, scatter.plane(held, run, plane));
        }
      }
      queue.submit([]); // writes wait in host memory until something is submitted
      taken = queue.onSubmittedWorkDone();
      done += length;
      progress(done, total);
    }
    await taken;
  }

  await Promise.all(scatter.windows.map(lane));
}
