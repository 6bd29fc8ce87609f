// A group's nibble of `high` has the top 3 bits of its point, and which way it is moved. A half word of `scales` has
// the 3-bit subscales of four half slices, and then a nibble of the block's f16.
struct Raw_iq1_m { quants: u32, high: u32, scales: vec2u, slice: u32 }

fn load_iq1_m(planes: vec4u, slice: u32) -> Raw_iq1_m {
  return Raw_iq1_m(word_at(planes.x, slice), word_at(planes.y, slice / 2), pair_at(planes.z, slice / 8), slice % 8);
}

fn decode_iq1_m(raw: Raw_iq1_m) -> Slice {
  let high = fields_of(raw.high >> (raw.slice % 2 * 16), 4);
  let points = bytes_of(raw.quants) | ((high & vec4u(7)) << vec4u(8));
  let tops = ((raw.scales.x >> 12) & 0xf000f) | ((raw.scales.y >> 4) & 0xf000f00);
  let subscales = select(raw.scales.x, raw.scales.y, raw.slice >= 4) >> (raw.slice / 2 % 2 * 16 + raw.slice % 2 * 6);
  let scale = half_of(tops | (tops >> 12), 0) * odd(fields_of(subscales, 3).xy & vec2u(7));
  return from_levels(points_iq1_s(points), (high >> vec4u(3)) & vec4u(1), scale);
}
