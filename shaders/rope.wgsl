// Rope, and when `cache` is given also the per-head norms and the set_rows that write K and V to the cache.
// A workgroup owns one head of one token: first come the query heads, then the key heads, then the value heads.
// A thread owns four elements.

# from "floats.wgsl" import vector
# include "step.wgsl"
var<storage, read> x: array<vec4f>;
var<storage, read> batch: array<Row>;
var<storage, read> vectors: array<vec4u>;
var<storage, read_write> y: array<vec4f>;
# for name, stored in (("turns", turns), ("factors", factors), ("x_norm", x_norm), ("k_norm", k_norm)) if stored
{{ vector(name, stored) }}
# endfor
# if cache
#   set dtype = cache.dtype
#   include "cache.wgsl"
var<storage, read> k: array<vec4f>;
var<storage, read> v: array<vec4f>;
var<storage, read_write> keys: array<CacheQuad>;
var<storage, read_write> values: array<CacheQuad>;
# endif

const QUADS = {{ head_dim // 4 }}u;
const PAIRS = {{ pairs }}u;
var<workgroup> weighted: array<vec4f, QUADS>;
var<workgroup> squares: array<f32, QUADS>;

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

fn rotate(own: vec4f, weights: vec4f, normed: bool, quad: u32, position: u32) -> vec4f {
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
  weighted[quad] = mine;
  squares[quad] = dot(own, own);
  workgroupBarrier();

  let theirs = vec4f({% for i in "xyzw" %}weighted[(partner.{{ i }} + {{ start }}) / 4][(partner.{{ i }} + {{ start }}) % 4], {% endfor %});
  let turned = mine * sine(phases + 0x40000000) + select(theirs, -theirs, element {{ ">" if backwards else "<" }} partner) * sine(phases);
  var scale = 1.0;
  # if x_norm or k_norm
  if normed {
    let total = {% for i in range(head_dim // 4) %}squares[{{ i }}] + {% endfor %}0;
    scale = inverseSqrt(total / {{ head_dim }} + {{ epsilon }});
  }
  # endif
  return select(mine, turned * {{ magnitude }}, element < vec4u(2 * PAIRS)) * scale;
}

@compute @workgroup_size(QUADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) quad: u32) {
  let row = batch[group.z];
  if group.x < {{ heads }} {
    let at = group.z * {{ width // 4 }} + ({{ first_head }} + group.x) * QUADS + quad;
    y[at] = rotate(x[at], {{ "x_norm_quad(quad), true" if x_norm else "vec4f(1), false" }}, quad, row.position);
    return;
  }
  # if cache
  let head = (group.x - {{ heads }}) % {{ cache.heads }};
  let at = (group.z * {{ cache.all }} + {{ cache.first }} + head) * QUADS + quad;
  let cell = (head * {{ cache.cells }} + row.cell) * QUADS + quad;
  if group.x < {{ heads + cache.heads }} {
    keys[cell] = to_cache(rotate(k[at], {{ "k_norm_quad(quad), true" if k_norm else "vec4f(1), false" }}, quad, row.position));
  } else {
    values[cell] = to_cache(v[at]);
  }
  # endif
}
