// Rounds the activations of matvec_held.wgsl once for all its workgroups. A thread owns a quarter of a slice, and meets
// no barrier: the norm's sum of squares is left to the product. Each quarter goes to a run of its own, so that
// neighbours' loads are consecutive there.

# from "floats.wgsl" import vector
var<storage, read> x: array<vec4f>;
# if norm
var<storage, read> vectors: array<vec4u>;
{{ vector("norm", norm) }}
# endif
var<storage, read_write> staged: array<vec4u>;
var<storage, read_write> scales: array<vec2f>;  // with the slice's sum of squares
# include "held.wgsl"

const SLICES = {{ width // 32 }}u;

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
  let input = id.z * groups.y + id.y;
  let quad = 2 * min(id.x, 4 * SLICES - 1);
  let a = x[input * SLICES * 8 + quad];
  let b = x[input * SLICES * 8 + quad + 1];
  let own = {{ "rounded(a * norm_quad(quad), b * norm_quad(quad + 1))" if norm else "rounded(a, b)" }};
  var squares = dot(a, a) + dot(b, b);
  squares += subgroupShuffleXor(squares, 1u);
  squares += subgroupShuffleXor(squares, 2u);
  if id.x >= 4 * SLICES { return; }
  staged[(input * 4 + id.x % 4) * SLICES + id.x / 4] = own.bytes;
  if id.x % 4 == 0 { scales[input * SLICES + id.x / 4] = vec2f(own.scale, squares); }
}
