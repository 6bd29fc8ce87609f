// A point is 4 weights, named by a byte of `quants` and a bit of `high`. A block's 8 words of signs precede its subscales.
struct Raw_iq3_s { quants: vec2u, high: u32, signs: u32, subscales: u32, scales: u32, slice: u32 }

fn load_iq3_s(planes: vec4u, slice: u32) -> Raw_iq3_s {
  let block = slice / 8;
  return Raw_iq3_s(
    pair_at(planes.y, slice), word_at(planes.z, slice / 4), word_at(planes.w, slice + block),
    word_at(planes.w, block * 9 + 8), word_at(planes.x, block / 2), slice,
  );
}

// The magnitudes are odd, so flipping all their other bits negates them.
fn half_iq3_s(low: u32, high: u32, signs: vec2u) -> vec4u {
  let points = bytes_of(low) | ((vec4u(high) << vec4u(8, 7, 6, 5)) & vec4u(256));
  return points_iq3_s(points) ^ (two_groups(signs, 1) * 0xfe);
}

fn decode_iq3_s(raw: Raw_iq3_s) -> Slice {
  let high = raw.high >> (raw.slice % 4 * 8);
  let signs = eight_signs(raw.signs);
  let scale = half_of(raw.scales, raw.slice / 8) * odd(vec2u((raw.subscales >> (raw.slice % 8 * 4)) & 15));
  return from_signed(half_iq3_s(raw.quants.x, high, signs.xy), half_iq3_s(raw.quants.y, high >> 4, signs.zw), scale);
}
