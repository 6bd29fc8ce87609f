// A workgroup owns a row. A thread loads all its elements at once, and keeps them for the mean and then the variance.

# include "weights.wgsl"
var<storage, read> x: array<f32>;
var<storage, read_write> y: array<f32>;

# set own = range(0, widths.x, threads)
const WIDTH = {{ widths.x }}u;
var<workgroup> addends: array<f32, 2 * {{ threads }}>;

fn mean_of(addend: f32, thread: u32, first: u32) -> f32 {
  addends[first + thread] = addend;
  workgroupBarrier();
  var sums = vec4f();
  for (var i = first; i < first + {{ threads }}; i += 16) {
    # for i in range(16)
    sums[{{ i % 4 }}] += addends[i + {{ i }}];
    # endfor
  }
  return dot(sums, vec4f(1)) / f32(WIDTH);
}

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let start = group.z * WIDTH;
  # for first in own
  let x{{ first }} = select(0, x[start + min(thread + {{ first }}, WIDTH - 1)], thread + {{ first }} < WIDTH);
  # endfor
  let mean = mean_of({% for first in own %}x{{ first }} + {% endfor %}0, thread, 0);
  # for first in own
  let centred{{ first }} = select(0, x{{ first }} - mean, thread + {{ first }} < WIDTH);
  # endfor
  let variance = mean_of({% for first in own %}centred{{ first }} * centred{{ first }} + {% endfor %}0, thread, {{ threads }});
  let scale = inverseSqrt(variance + {{ epsilon }});
  # for first in own
  if thread + {{ first }} < WIDTH {
    let at = thread + {{ first }};
    y[start + at] = centred{{ first }} * scale * weight_at(at){{ " + bias_at(at)" if stored.bias is defined }};
  }
  # endfor
}
