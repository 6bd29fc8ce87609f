struct Raw_q8_0 { low: vec4u, high: vec4u, scales: u32, slice: u32 }

fn load_q8_0(planes: vec4u, slice: u32) -> Raw_q8_0 {
  let at = planes.y + slice * 2;
  return Raw_q8_0(matrices[at], matrices[at + 1], word_at(planes.x, slice / 2), slice);
}

fn decode_q8_0(raw: Raw_q8_0) -> Slice {
  return from_signed(raw.low, raw.high, vec2f(half_of(raw.scales, raw.slice)));
}
