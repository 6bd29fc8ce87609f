struct Raw_q4_1 { quants: vec4u, scale_min: u32 }

fn load_q4_1(planes: vec4u, slice: u32) -> Raw_q4_1 {
  return Raw_q4_1(matrices[planes.y + slice], word_at(planes.x, slice));
}

fn decode_q4_1(raw: Raw_q4_1) -> Slice {
  let scale_min = halves_of(raw.scale_min);
  return from_bytes(nibbles(raw.quants, 0), nibbles(raw.quants, 4), 0, scale_min.xx, scale_min.yy);
}
