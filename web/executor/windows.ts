import type { Upload } from "./program";

const MAX_GAP_BYTES = 64 << 10; // padding up to this size is cheaper to read than to ask again

/** Some of an upload's blocks, found `position` bytes into a window. */
export interface Run {
  upload: Upload;
  firstBlock: number;
  blocks: number;
  position: number;
}

/** One read from the file. */
export interface FileWindow {
  start: number;
  length: number;
  runs: Run[];
}

/** Cuts large uploads and merges small ones into reads of up to `limit` bytes. Offsets pass 2^32: no bit operators. */
export function planWindows(uploads: Upload[], limit: number): FileWindow[] {
  const windows: FileWindow[] = [];
  for (const upload of uploads) {
    // A multiple of 4 blocks ends every plane on the 4 bytes that a write needs.
    const stride = 4 * Math.floor(limit / upload.block_bytes / 4);
    for (let firstBlock = 0; firstBlock < upload.blocks; firstBlock += stride) {
      const blocks = Math.min(stride, upload.blocks - firstBlock);
      const start = upload.file_offset + firstBlock * upload.block_bytes;
      const end = start + blocks * upload.block_bytes;
      let window = windows.at(-1);
      if (!window || !canHold(window, start, end, limit)) {
        window = { start, length: 0, runs: [] };
        windows.push(window);
      }
      window.runs.push({ upload, firstBlock, blocks, position: start - window.start });
      window.length = Math.max(window.length, end - window.start);
    }
  }
  return windows;
}

function canHold(window: FileWindow, start: number, end: number, limit: number): boolean {
  return start >= window.start && start <= window.start + window.length + MAX_GAP_BYTES && end <= window.start + limit;
}
