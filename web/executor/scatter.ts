import type { Plane } from "./program";
import type { Run } from "./windows";

/** Gathers one field of a run's blocks into `scratch`, unless it is contiguous already. Pads with zeros to 4 bytes. */
export function gatherPlane(
  window: ArrayBuffer,
  run: Run,
  plane: Plane,
  scratch: ArrayBuffer,
): Uint8Array<ArrayBuffer> {
  const stride = run.upload.block_bytes;
  const first = run.position + plane.start;
  const bytes = run.blocks * plane.size;
  if (plane.size === stride && bytes % 4 === 0) return new Uint8Array(window, first, bytes);

  // A DataView loads whole words from any address, and most fields start off a word boundary in every other block.
  const from = new DataView(window);
  if (plane.size % 4 === 0) gatherWords(from, first, stride, plane.size, new Int32Array(scratch, 0, bytes / 4));
  else if (plane.size % 2 === 0) gatherHalves(from, first, stride, plane.size, new Uint16Array(scratch, 0, bytes / 2));
  else gatherBytes(from, first, stride, plane.size, new Uint8Array(scratch, 0, bytes));
  return new Uint8Array(scratch, 0, Math.ceil(bytes / 4) * 4).fill(0, bytes);
}

// Three copies of one loop, so that each stays monomorphic and compiles to plain loads and stores.

function gatherWords(from: DataView, first: number, stride: number, size: number, to: Int32Array): void {
  for (let out = 0, field = first; out < to.length; field += stride) {
    for (let byte = field; byte < field + size; byte += 4) to[out++] = from.getInt32(byte, true);
  }
}

function gatherHalves(from: DataView, first: number, stride: number, size: number, to: Uint16Array): void {
  for (let out = 0, field = first; out < to.length; field += stride) {
    for (let byte = field; byte < field + size; byte += 2) to[out++] = from.getUint16(byte, true);
  }
}

function gatherBytes(from: DataView, first: number, stride: number, size: number, to: Uint8Array): void {
  for (let out = 0, field = first; out < to.length; field += stride) {
    for (let byte = field; byte < field + size; byte++) to[out++] = from.getUint8(byte);
  }
}
