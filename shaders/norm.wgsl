// An RMS norm that was not fused into what reads it. A workgroup owns one span: a row, or one head of it. A thread
// loads all its elements at once, and keeps them until the sum is known.

# include "weights.wgsl"
var<storage, read> x: array<f32>;
# if widths.residual is defined
var<storage, read> residual: array<f32>;
# endif
var<storage, read_write> y: array<f32>;

# set size = 256 if widths.weight > 512 and not caps.software else threads
const SPAN = {{ widths.weight }}u;
var<workgroup> squares: array<f32, {{ size }}>;

@compute @workgroup_size({{ size }})
fn main(
  @builtin(workgroup_id) group: vec3u,
  @builtin(num_workgroups) groups: vec3u,
  @builtin(local_invocation_index) thread: u32,
) {
  let start = (group.z * groups.x + group.x) * SPAN;
  var own = 0.0;
  # for first in range(0, widths.weight, size)
  let x{{ first }} = select(0, x[start + min(thread + {{ first }}, SPAN - 1)], thread + {{ first }} < SPAN);
  own += x{{ first }} * x{{ first }};
  # endfor
  squares[thread] = own;
  workgroupBarrier();

  var sums = vec4f();
  for (var i = 0u; i < {{ size }}; i += 16) {
    # for i in range(16)
    sums[{{ i % 4 }}] += squares[i + {{ i }}];
    # endfor
  }
  let scale = inverseSqrt(dot(sums, vec4f(1)) / f32(SPAN) + {{ epsilon }});
  # for first in range(0, widths.weight, size)
  if thread + {{ first }} < SPAN {
    let at = start + thread + {{ first }};
    y[at] = x{{ first }} * scale * weight_at(thread + {{ first }}){{ " + residual[at]" if widths.residual is defined }};
  }
  # endfor
}
