// A byte is a fraction with five digits in base 3. A block's first 32 bytes give five slices, the next 16 five halves
// of one, and the `last` 4 the half that is left.
struct Raw_tq1_0 { quants: array<vec4u, 2>, last: u32, scales: u32, slice: u32 }

fn load_tq1_0(planes: vec4u, slice: u32) -> Raw_tq1_0 {
  let at = planes.x + slice / 8 * 3 + select(vec2u(2), vec2u(0, 1), slice % 8 < 5);
  return Raw_tq1_0(array(matrices[at.x], matrices[at.y]), word_at(planes.y, slice / 8), word_at(planes.z, slice / 16), slice);
}

// Multiplying a byte by a power of 3 brings a digit to the top.
fn ternary_digits(bytes: vec4u, digit: vec4u) -> vec4u {
  let powers = select((vec4u(0x1b090301) >> (digit % 4 * 8)) & vec4u(0xff), vec4u(81), digit == vec4u(4));
  let mask = vec4u(0x00ff00ff);
  let low = ((bytes & mask) * powers) & mask;
  let high = (((bytes >> vec4u(8)) & mask) * powers) & mask;
  return (((low * 3) >> vec4u(8)) & mask) | ((high * 3) & ~mask);
}

fn decode_tq1_0(raw: Raw_tq1_0) -> Slice {
  let slice = raw.slice % 8;
  let digits = select(2 * slice + vec2u(0, 1) - 10, vec2u(slice), slice < 5);
  return from_bytes(
    ternary_digits(raw.quants[0], vec4u(digits.x)),
    ternary_digits(select(raw.quants[1], vec4u(raw.last), slice == 7), select(vec4u(digits.y), vec4u(0, 1, 2, 3), slice == 7)),
    1, vec2f(half_of(raw.scales, raw.slice / 8)), vec2f(),
  );
}
