// A block is 8 slices. Four share 32 bytes of bit pairs.
struct Raw_tq2_0 { quants: array<vec4u, 2>, scales: u32, slice: u32 }

fn load_tq2_0(planes: vec4u, slice: u32) -> Raw_tq2_0 {
  let at = planes.x + slice / 4 * 2;
  return Raw_tq2_0(array(matrices[at], matrices[at + 1]), word_at(planes.y, slice / 16), slice);
}

fn decode_tq2_0(raw: Raw_tq2_0) -> Slice {
  let shift = raw.slice % 4 * 2;
  let scale = vec2f(half_of(raw.scales, raw.slice / 8));
  return from_bytes(bit_fields(raw.quants[0], shift, 2), bit_fields(raw.quants[1], shift, 2), 1, scale, vec2f());
}
