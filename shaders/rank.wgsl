// Integers in the order of the floats, with every NaN on top and -0 equal to 0.
fn rank_of(value: f32) -> u32 {
  let bits = bitcast<u32>(value);
  return select(bits | 0x80000000, ~bits, bits > 0x80000000 && bits <= 0xff800000);
}
