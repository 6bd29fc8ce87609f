// A byte names a point of 4 weights. A slice's word of `signs` has 7 for each group, and then its subscale.
struct Raw_iq3_xxs { quants: vec2u, signs: u32, scales: u32, slice: u32 }

fn load_iq3_xxs(planes: vec4u, slice: u32) -> Raw_iq3_xxs {
  return Raw_iq3_xxs(pair_at(planes.y, slice), word_at(planes.z, slice), word_at(planes.x, slice / 16), slice);
}

fn decode_iq3_xxs(raw: Raw_iq3_xxs) -> Slice {
  return from_magnitudes(
    points_iq3_xxs(bytes_of(raw.quants.x)), points_iq3_xxs(bytes_of(raw.quants.y)),
    even_signs(fields_of(raw.signs, 7) & vec4u(127)), half_of(raw.scales, raw.slice / 8) / 4 * odd(vec2u(raw.signs >> 28)),
  );
}
