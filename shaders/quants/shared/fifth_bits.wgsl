// Q5_0 and Q5_1: 16 nibbles, each with one of the low 16 bits of `high` on top.
fn with_fifth_bits(quants: vec4u, high: u32) -> vec4u {
  let fours = (vec4u(high) >> vec4u(0, 4, 8, 12)) & vec4u(15);
  return quants | ((fours * 0x02040810) & vec4u(0x10101010));  // the product sends bit i to bit 4 of byte i
}
