import type { Passage } from "../store/database";

/** Best first. The vectors have a length of 1, so their product is their cosine. */
export function nearest(passages: Passage[], query: Float32Array, count: number): Passage[] {
  return passages
    .map((passage) => ({ passage, cosine: query.reduce((sum, x, at) => sum + x * (passage.vector[at] ?? 0), 0) }))
    .sort((a, b) => b.cosine - a.cosine)
    .slice(0, count)
    .map(({ passage }) => passage);
}
