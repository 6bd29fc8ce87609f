// A block is 8 slices. Four slices share 32 bytes of bit pairs, and each half slice has a 4-bit scale and minimum.
struct Raw_q2_k { quants: array<vec4u, 2>, subscales: u32, scale_min: u32, slice: u32 }

fn load_q2_k(planes: vec4u, slice: u32) -> Raw_q2_k {
  let at = planes.y + slice / 4 * 2;
  return Raw_q2_k(array(matrices[at], matrices[at + 1]), word_at(planes.x, slice / 2), word_at(planes.z, slice / 8), slice);
}

fn decode_q2_k(raw: Raw_q2_k) -> Slice {
  let factors = halves_of(raw.scale_min);
  let subscales = vec4f((vec4u(raw.subscales >> (raw.slice % 2 * 16)) >> vec4u(0, 8, 4, 12)) & vec4u(15));
  let shift = raw.slice % 4 * 2;
  return from_bytes(
    bit_fields(raw.quants[0], shift, 2), bit_fields(raw.quants[1], shift, 2),
    0, factors.x * subscales.xy, -factors.y * subscales.zw,
  );
}
