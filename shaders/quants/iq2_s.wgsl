// A group is named by a byte of `quants` and two bits of `high`. A block's 8 bytes of those precede its subscales.
struct Raw_iq2_s { quants: u32, signs: u32, high: u32, subscales: u32, scales: u32, slice: u32 }

fn load_iq2_s(planes: vec4u, slice: u32) -> Raw_iq2_s {
  let high = slice / 8 * 4 + slice / 4 % 2;
  return Raw_iq2_s(
    word_at(planes.y, slice), word_at(planes.z, slice), word_at(planes.w, high), word_at(planes.w, high + 2),
    word_at(planes.x, slice / 16), slice,
  );
}

fn decode_iq2_s(raw: Raw_iq2_s) -> Slice {
  let shift = raw.slice % 4 * 8;
  let points = bytes_of(raw.quants) | ((fields_of(raw.high >> shift, 2) & vec4u(3)) << vec4u(8));
  let scale = half_of(raw.scales, raw.slice / 8) / 8 * odd(fields_of(raw.subscales >> shift, 4).xy & vec2u(15));
  return from_magnitudes(points_iq2_s(points.xy), points_iq2_s(points.zw), eight_signs(raw.signs), scale);
}
