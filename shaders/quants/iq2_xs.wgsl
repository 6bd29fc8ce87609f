// A group is a half word: 9 bits that name its point, and 7 signs. Each half slice has a nibble of `subscales`.
struct Raw_iq2_xs { quants: vec2u, subscales: u32, scales: u32, slice: u32 }

fn load_iq2_xs(planes: vec4u, slice: u32) -> Raw_iq2_xs {
  return Raw_iq2_xs(pair_at(planes.y, slice), word_at(planes.z, slice / 4), word_at(planes.x, slice / 16), slice);
}

fn decode_iq2_xs(raw: Raw_iq2_xs) -> Slice {
  let points = (raw.quants.xxyy >> vec4u(0, 16, 0, 16)) & vec4u(511);
  let signs = even_signs((raw.quants.xxyy >> vec4u(9, 25, 9, 25)) & vec4u(127));
  let subscales = fields_of(raw.subscales >> (raw.slice % 4 * 8), 4).xy & vec2u(15);
  let scale = half_of(raw.scales, raw.slice / 8) / 8 * odd(subscales);
  return from_magnitudes(points_iq2_xs(points.xy), points_iq2_xs(points.zw), signs, scale);
}
