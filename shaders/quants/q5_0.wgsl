struct Raw_q5_0 { quants: vec4u, high: u32, scales: u32, slice: u32 }

fn load_q5_0(planes: vec4u, slice: u32) -> Raw_q5_0 {
  return Raw_q5_0(matrices[planes.z + slice], word_at(planes.y, slice), word_at(planes.x, slice / 2), slice);
}

fn decode_q5_0(raw: Raw_q5_0) -> Slice {
  return from_bytes(
    with_fifth_bits(nibbles(raw.quants, 0), raw.high), with_fifth_bits(nibbles(raw.quants, 4), raw.high >> 16),
    16, vec2f(half_of(raw.scales, raw.slice)), vec2f(),
  );
}
