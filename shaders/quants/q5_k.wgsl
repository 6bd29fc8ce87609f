// As Q4_K, with 32 bytes of fifth bits that a block's 8 slices share.
struct Raw_q5_k { low: array<vec4u, 2>, high: array<vec4u, 2>, scales: KScales, slice: u32 }

fn load_q5_k(planes: vec4u, slice: u32) -> Raw_q5_k {
  let low = planes.w + slice / 2 * 2;
  let high = planes.z + slice / 8 * 2;
  return Raw_q5_k(
    array(matrices[low], matrices[low + 1]), array(matrices[high], matrices[high + 1]),
    load_k_scales(planes, slice / 8), slice,
  );
}

fn five_bits(low: vec4u, high: vec4u, slice: u32) -> vec4u {
  return nibbles(low, slice % 2 * 4) | (bit_fields(high, slice % 8, 1) << vec4u(4));
}

fn decode_q5_k(raw: Raw_q5_k) -> Slice {
  let scale_min = k_scale_and_minimum(raw.scales, raw.slice);
  return from_bytes(
    five_bits(raw.low[0], raw.high[0], raw.slice), five_bits(raw.low[1], raw.high[1], raw.slice),
    0, scale_min.xx, scale_min.yy,
  );
}
