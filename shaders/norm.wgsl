// An RMS norm that was not fused. A workgroup owns one span: a row, or one head of it.

# from "floats.wgsl" import vector
var<storage, read> x: array<f32>;
var<storage, read> vectors: array<vec4u>;
var<storage, read_write> y: array<f32>;
{{ vector("weight", weight) }}

const THREADS = {{ threads }}u;
const SPAN = {{ span }}u;
var<workgroup> squares: array<f32, THREADS>;

@compute @workgroup_size(THREADS)
fn main(
  @builtin(workgroup_id) group: vec3u,
  @builtin(num_workgroups) groups: vec3u,
  @builtin(local_invocation_index) thread: u32,
) {
  let start = (group.z * groups.x + group.x) * SPAN;
  var own = 0.0;
  for (var i = thread; i < SPAN; i += THREADS) { own += x[start + i] * x[start + i]; }
  squares[thread] = own;
  workgroupBarrier();

  var total = 0.0;
  for (var i = 0u; i < THREADS; i++) { total += squares[i]; }
  let scale = inverseSqrt(total / f32(SPAN) + {{ epsilon }});
  for (var i = thread; i < SPAN; i += THREADS) { y[start + i] = x[start + i] * scale * weight_at(i); }
}
