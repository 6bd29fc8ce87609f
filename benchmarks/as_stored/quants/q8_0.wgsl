// Q8_0 as the file has it, for benchmarks/ablations.py: blocks of 34 bytes, so every other one is off a word's edge.
struct Raw_q8_0 { words: array<u32, 9>, slice: u32 }

fn load_q8_0(planes: vec4u, slice: u32) -> Raw_q8_0 {
  let at = slice * 17 / 2;
  return Raw_q8_0(array({% for i in range(9) %}word_at(planes.x, at + {{ i }}), {% endfor %}), slice);
}

fn decode_q8_0(raw: Raw_q8_0) -> Slice {
  let odd = raw.slice % 2 == 1;
  # for i in range(8)
  let quad{{ i }} = select((raw.words[{{ i }}] >> 16) | (raw.words[{{ i + 1 }}] << 16), raw.words[{{ i + 1 }}], odd) ^ 0x80808080;
  # endfor
  let scale = vec2f(half_of(raw.words[0], raw.slice));
  return from_bytes(vec4u(quad0, quad1, quad2, quad3), vec4u(quad4, quad5, quad6, quad7), 128, scale, vec2f());
}
