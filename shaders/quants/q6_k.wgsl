// A block is 8 slices. Four slices share 64 bytes of low nibbles and 32 bytes of high bit pairs.
struct Raw_q6_k { low: array<vec4u, 2>, high: array<vec4u, 2>, subscales: u32, scales: u32, slice: u32 }

fn load_q6_k(planes: vec4u, slice: u32) -> Raw_q6_k {
  let low = planes.x + slice / 4 * 4 + slice % 2 * 2;
  let high = planes.y + slice / 4 * 2;
  return Raw_q6_k(
    array(matrices[low], matrices[low + 1]), array(matrices[high], matrices[high + 1]),
    word_at(planes.z, slice / 2), word_at(planes.w, slice / 16), slice,
  );
}

fn six_bits(low: vec4u, high: vec4u, slice: u32) -> vec4u {
  return nibbles(low, slice / 2 % 2 * 4) | (bit_fields(high, slice % 4 * 2, 2) << vec4u(4));
}

fn decode_q6_k(raw: Raw_q6_k) -> Slice {
  let subscales = bytes_less((raw.subscales >> (raw.slice % 2 * 16)) ^ 0x8080, 128).xy;
  return from_bytes(
    six_bits(raw.low[0], raw.high[0], raw.slice), six_bits(raw.low[1], raw.high[1], raw.slice),
    32, subscales * half_of(raw.scales, raw.slice / 8), vec2f(),
  );
}
