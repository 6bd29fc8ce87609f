// A block is 8 slices, which share 32 bytes of third bits. Four share 32 bytes of bit pairs. Each half slice has a
// 6-bit scale, as a nibble in the first 8 bytes of `subscales` and a bit pair in the last 4.
struct Raw_q3_k { high: array<vec4u, 2>, low: array<vec4u, 2>, subscales: vec2u, scales: u32, slice: u32 }

fn load_q3_k(planes: vec4u, slice: u32) -> Raw_q3_k {
  let block = slice / 8;
  let high = planes.x + block * 2;
  let low = planes.y + slice / 4 * 2;
  return Raw_q3_k(
    array(matrices[high], matrices[high + 1]), array(matrices[low], matrices[low + 1]),
    vec2u(word_at(planes.z, block * 3 + slice / 2 % 2), word_at(planes.z, block * 3 + 2)),
    word_at(planes.w, block / 2), slice,
  );
}

fn three_bits(low: vec4u, high: vec4u, slice: u32) -> vec4u {
  return bit_fields(low, slice % 4 * 2, 2) | (bit_fields(high, slice % 8, 1) << vec4u(2));
}

fn decode_q3_k(raw: Raw_q3_k) -> Slice {
  let parts = raw.subscales >> (vec2u(raw.slice / 4 % 2 * 4, raw.slice / 2 % 4 * 2) + raw.slice % 2 * 16);
  let subscales = bytes_less((parts.x & 0x0f0f) | ((parts.y & 0x0303) << 4), 32).xy;
  return from_bytes(
    three_bits(raw.low[0], raw.high[0], raw.slice), three_bits(raw.low[1], raw.high[1], raw.slice),
    4, subscales * half_of(raw.scales, raw.slice / 8), vec2f(),
  );
}
