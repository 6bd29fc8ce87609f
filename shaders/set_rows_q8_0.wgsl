// set_rows into Q8_0, laid out as a file has it. A thread quantises one block. Blocks are 17 half-words long, so each
// shares one word with a neighbour, and changes its half of that atomically.

var<storage, read> source: array<f32>;
var<storage, read> index: array<u32>;
var<storage, read_write> destination: array<atomic<u32>>;

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let row = index[{{ index.offset }} + id.z * {{ index.strides[2] }}];
  if id.x >= {{ source.shape[3] // 32 }} || row >= {{ target.shape[2] }} { return; }
  let first = {{ source.offset }} + id.y * {{ source.strides[1] }} + id.z * {{ source.strides[2] }} + id.x * 32;
  var top = 0.0;
  for (var i = 0u; i < 32; i++) { top = max(top, abs(source[first + i])); }
  let scale = min(top / 127, 65504);
  let inverse = select(0, 1 / scale, scale > 1e-30);

  var halves: array<u32, 17>;
  halves[0] = pack2x16float(vec2f(scale, 0));
  for (var i = 0u; i < 16; i++) {
    let pair = clamp(vec2f(source[first + 2 * i], source[first + 2 * i + 1]) * inverse, vec2f(-127), vec2f(127));
    let bytes = bitcast<vec2u>(vec2i(pair + sign(pair) / 2)) & vec2u(0xff);
    halves[1 + i] = bytes.x | (bytes.y << 8);
  }

  let start = ((id.y * {{ target.strides[1] }} + row * {{ target.strides[2] }}) / 32 + id.x) * 17;
  let odd = start % 2;
  for (var i = 0u; i < 8; i++) {
    atomicStore(&destination[start / 2 + odd + i], halves[2 * i + odd] | (halves[2 * i + odd + 1] << 16));
  }
  let lone = 16 * (1 - odd);
  atomicAnd(&destination[(start + lone) / 2], 0xffff0000u >> (16 * odd));
  atomicOr(&destination[(start + lone) / 2], halves[lone] << (16 * odd));
}
