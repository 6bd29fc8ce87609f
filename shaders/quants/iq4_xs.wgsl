// A block is 8 slices, each with a 6-bit scale: a nibble of `low`, and a bit pair from the half word beside the f16.
struct Raw_iq4_xs { quants: vec4u, scale_high: u32, low: u32, slice: u32 }

fn load_iq4_xs(planes: vec4u, slice: u32) -> Raw_iq4_xs {
  return Raw_iq4_xs(matrices[planes.z + slice], word_at(planes.x, slice / 8), word_at(planes.y, slice / 8), slice % 8);
}

fn decode_iq4_xs(raw: Raw_iq4_xs) -> Slice {
  let subscale = extractBits(raw.low, raw.slice * 4, 4) | (extractBits(raw.scale_high, 16 + raw.slice * 2, 2) << 4);
  let scale = half_of(raw.scale_high & 0xffff, 0) * (f32(subscale) - 32);
  return from_bytes(iq4_values(raw.quants, 0), iq4_values(raw.quants, 4), 128, vec2f(scale), vec2f());
}
