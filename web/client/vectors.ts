/** The worker's rows of `width` floats as vectors, each with a buffer of its own so that it can be stored alone. */
export function vectorsOf(rows: Uint8Array, width: number, dimensions: number, normalize: boolean): Float32Array[] {
  const floats = new Float32Array(rows.buffer, rows.byteOffset, rows.byteLength / 4);
  return Array.from({ length: floats.length / width }, (_, row) => {
    const vector = floats.slice(row * width, row * width + dimensions);
    const length = Math.hypot(...vector);
    return normalize && length ? vector.map((element) => element / length) : vector;
  });
}
