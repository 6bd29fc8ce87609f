// Rope on a head, after its norm if it has one. A thread owns four elements, and `slots` heads turn side by side.

# from "floats.wgsl" import vector
# for name, stored in (("turns", turns), ("factors", factors), ("x_norm", x_norm), ("k_norm", k_norm)) if stored
{{ vector(name, stored) }}
# endfor

const PAIRS = {{ pairs }}u;
var<workgroup> weighted: array<vec4f, {{ slots }} * QUADS>;
var<workgroup> squares: array<f32, {{ slots }} * QUADS>;

// A fraction of a turn in 32 bits, which wraps exactly.
fn phase(pair: u32, position: u32) -> u32 {
  return u32(fract(turns_at(pair){{ " / factors_at(pair)" if factors }}) * 0x1p32f) * position;
}

// WGSL's own `sin` may be off by 2^-11, and on some adapters is: enough to change which experts a token gets.
fn sine(phases: vec4u) -> vec4f {
  let folded = select(phases, 0x80000000 - phases, phases + 0x40000000 >= vec4u(0x80000000));  // to within a quarter turn
  let x = vec4f(bitcast<vec4i>(folded)) * (6.283185307179586 * 0x1p-32);
  var sum = vec4f(1);
  # for n in (10, 8, 6, 4, 2)
  sum = 1 - sum * (x * x) * {{ 1 / (n * (n + 1)) }};
  # endfor
  return x * sum;
}

fn rotate(own: vec4f, weights: vec4f, normed: bool, slot: u32, quad: u32, position: u32) -> vec4f {
  let element = quad * 4 + vec4u(0, 1, 2, 3) - {{ start }};  // those before the start wrap around, far past the pairs
  # if adjacent
  let pair = min(element / 2, vec4u(PAIRS - 1));
  let partner = min(element ^ vec4u(1), vec4u(2 * PAIRS - 1));
  # else
  let pair = element % PAIRS;
  let partner = (element + PAIRS) % (2 * PAIRS);
  # endif
  let phases = vec4u({% for i in "xyzw" %}phase(pair.{{ i }}, position), {% endfor %});
  let mine = own * weights;
  weighted[slot * QUADS + quad] = mine;
  squares[slot * QUADS + quad] = dot(own, own);
  workgroupBarrier();

  let theirs = vec4f({% for i in "xyzw" %}weighted[slot * QUADS + (partner.{{ i }} + {{ start }}) / 4][(partner.{{ i }} + {{ start }}) % 4], {% endfor %});
  let turned = mine * sine(phases + 0x40000000) + select(theirs, -theirs, element {{ ">" if backwards else "<" }} partner) * sine(phases);
  var scale = 1.0;
  # if x_norm or k_norm
  if normed {
    let total = {% for i in range(head_dim // 4) %}squares[slot * QUADS + {{ i }}] + {% endfor %}0;
    scale = inverseSqrt(total / {{ head_dim }} + {{ epsilon }});
  }
  # endif
  return select(mine, turned * {{ magnitude }}, element < vec4u(2 * PAIRS)) * scale;
}
