// A slice's half word of `high` has the top 3 bits of each group's point, a 3-bit subscale, and which way all are moved.
struct Raw_iq1_s { quants: u32, high: u32, scales: u32, slice: u32 }

fn load_iq1_s(planes: vec4u, slice: u32) -> Raw_iq1_s {
  return Raw_iq1_s(word_at(planes.y, slice), word_at(planes.z, slice / 2), word_at(planes.x, slice / 16), slice);
}

fn decode_iq1_s(raw: Raw_iq1_s) -> Slice {
  let high = raw.high >> (raw.slice % 2 * 16);
  let points = bytes_of(raw.quants) | ((fields_of(high, 3) & vec4u(7)) << vec4u(8));
  let scale = half_of(raw.scales, raw.slice / 8) * odd(vec2u((high >> 12) & 7));
  return from_levels(points_iq1_s(points), vec4u((high >> 15) & 1), scale);
}
