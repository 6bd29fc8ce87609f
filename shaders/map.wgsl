// An element-wise op that was not fused into a matmul. A thread owns one element.

# include "functions.wgsl"
# include "weights.wgsl"
var<storage, read> a: array<f32>;
# if widths.b is defined and not stored
var<storage, read> b: array<f32>;
# endif
var<storage, read_write> y: array<f32>;

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if id.x >= {{ widths.a }} { return; }
  let at = id.z * {{ widths.a }} + id.x;
  # if widths.b is defined
  let run = {{ widths.a // widths.b }}u;
  y[at] = combine(a[at], {{ "b_at(id.x / run)" if stored else "b[at / run]" }});
  # else
  y[at] = combine(a[at], 1);
  # endif
}
