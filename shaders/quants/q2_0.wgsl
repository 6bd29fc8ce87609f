// A block is 2 slices, and a byte four neighbouring weights.
struct Raw_q2_0 { quants: vec2u, scales: u32, slice: u32 }

fn load_q2_0(planes: vec4u, slice: u32) -> Raw_q2_0 {
  return Raw_q2_0(pair_at(planes.y, slice), word_at(planes.x, slice / 4), slice);
}

fn bit_pairs(word: u32) -> vec4u {
  let apart = bytes_of(word) * 0x1001;
  return (apart | (apart << vec4u(6))) & vec4u(0x03030303);
}

fn decode_q2_0(raw: Raw_q2_0) -> Slice {
  return from_bytes(bit_pairs(raw.quants.x), bit_pairs(raw.quants.y), 1, vec2f(half_of(raw.scales, raw.slice / 2)), vec2f());
}
