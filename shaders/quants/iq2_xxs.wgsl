// A slice is two words: a byte for each group's point; and 7 signs for each, and then the subscale.
struct Raw_iq2_xxs { quants: vec2u, scales: u32, slice: u32 }

fn load_iq2_xxs(planes: vec4u, slice: u32) -> Raw_iq2_xxs {
  return Raw_iq2_xxs(pair_at(planes.y, slice), word_at(planes.x, slice / 16), slice);
}

fn decode_iq2_xxs(raw: Raw_iq2_xxs) -> Slice {
  let points = bytes_of(raw.quants.x);
  let signs = even_signs(fields_of(raw.quants.y, 7) & vec4u(127));
  let scale = half_of(raw.scales, raw.slice / 8) / 8 * odd(vec2u(raw.quants.y >> 28));
  return from_magnitudes(points_iq2_xxs(points.xy), points_iq2_xxs(points.zw), signs, scale);
}
