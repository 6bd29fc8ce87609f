struct Raw_q4_0 { quants: vec4u, scales: u32, slice: u32 }

fn load_q4_0(planes: vec4u, slice: u32) -> Raw_q4_0 {
  return Raw_q4_0(matrices[planes.y + slice], word_at(planes.x, slice / 2), slice);
}

fn decode_q4_0(raw: Raw_q4_0) -> Slice {
  return from_bytes(nibbles(raw.quants, 0), nibbles(raw.quants, 4), 8, vec2f(half_of(raw.scales, raw.slice)), vec2f());
}
