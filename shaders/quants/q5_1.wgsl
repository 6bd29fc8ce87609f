struct Raw_q5_1 { quants: vec4u, high: u32, scale_min: u32 }

fn load_q5_1(planes: vec4u, slice: u32) -> Raw_q5_1 {
  return Raw_q5_1(matrices[planes.z + slice], word_at(planes.y, slice), word_at(planes.x, slice));
}

fn decode_q5_1(raw: Raw_q5_1) -> Slice {
  let scale_min = halves_of(raw.scale_min);
  return from_bytes(
    with_fifth_bits(nibbles(raw.quants, 0), raw.high), with_fifth_bits(nibbles(raw.quants, 4), raw.high >> 16),
    0, scale_min.xx, scale_min.yy,
  );
}
