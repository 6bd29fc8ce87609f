// A block is 4 slices, and a weight one bit: its scale, or the negative of that.
struct Raw_q1_0 { quants: u32, scales: u32, slice: u32 }

fn load_q1_0(planes: vec4u, slice: u32) -> Raw_q1_0 {
  return Raw_q1_0(word_at(planes.y, slice), word_at(planes.x, slice / 8), slice);
}

fn doubled_bits(bits: u32) -> vec4u { return ((fields_of(bits, 4) & vec4u(15)) * (2 * BITS_TO_BYTES)) & vec4u(0x02020202); }

fn decode_q1_0(raw: Raw_q1_0) -> Slice {
  return from_bytes(doubled_bits(raw.quants), doubled_bits(raw.quants >> 16), 1, vec2f(half_of(raw.scales, raw.slice / 4)), vec2f());
}
