// An element-wise op that was not fused into a matmul. A thread owns one element.

# from "floats.wgsl" import vector as weights
# include "silu.wgsl"
var<storage, read> a: array<f32>;
# if vector
var<storage, read> vectors: array<vec4u>;
{{ weights("b", vector) }}
# else
var<storage, read> b: array<f32>;
# endif
var<storage, read_write> y: array<f32>;

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if id.x >= {{ width }} { return; }
  let at = id.z * {{ width }} + id.x;
  let other = {{ "b_at(id.x)" if vector else "b[at]" }};
  y[at] = {{ {"add": "a[at] + other", "silu_mul": "silu(a[at]) * other"}[function] }};
}
