// A block is 8 slices. Two slices share 32 bytes: the first has the low nibbles.
struct Raw_q4_k { quants: array<vec4u, 2>, scales: KScales, slice: u32 }

fn load_q4_k(planes: vec4u, slice: u32) -> Raw_q4_k {
  let at = planes.z + slice / 2 * 2;
  return Raw_q4_k(array(matrices[at], matrices[at + 1]), load_k_scales(planes, slice / 8), slice);
}

fn decode_q4_k(raw: Raw_q4_k) -> Slice {
  let scale_min = k_scale_and_minimum(raw.scales, raw.slice);
  let shift = raw.slice % 2 * 4;
  return from_bytes(nibbles(raw.quants[0], shift), nibbles(raw.quants[1], shift), 0, scale_min.xx, scale_min.yy);
}
