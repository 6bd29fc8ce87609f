// The gated sum of a token's four streams. A thread owns one element. When hc_comb is fused in, one more workgroup
// does that, beside the others.

# include "functions.wgsl"
# include "weights.wgsl"
var<storage, read> x: array<f32>;
var<storage, read> m: array<vec4f>;
var<storage, read_write> y: array<f32>;
# if "shares" in widths
#   set result = "shares"
var<storage, read_write> shares: array<vec4f>;
#   include "sinkhorn.wgsl"
# endif

const WIDTH = {{ widths.y }}u;

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  # if "shares" in widths
  if group.x == 0 {
    combine_streams(group.z, thread);
    return;
  }
  # endif
  let i = (group.x - {{ ("shares" in widths) | int }}) * {{ threads }} + thread;
  if i >= WIDTH { return; }
  let streams = vec4f({% for stream in range(4) %}x[(group.z * 4 + {{ stream }}) * WIDTH + i], {% endfor %});
  let logits = m[group.z * {{ widths.m // 4 }}] * scale_at(0) + base_quad(0);
  y[group.z * WIDTH + i] = dot(streams, vec4f({% for i in "xyzw" %}sigmoid(logits.{{ i }}), {% endfor %}) + {{ epsilon }});
}
