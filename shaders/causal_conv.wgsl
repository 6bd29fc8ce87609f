// A short convolution along the sequence. A thread owns a channel, and keeps its last few inputs in registers.

# extends "scan.wgsl"

# block inputs
#   for name in ("x", "before", "after") if name in widths
var<storage, read> {{ name }}: array<f32>;
#   endfor
# endblock

# block walk
# set taps = widths.taps // widths.y
  let start = batch[id.z];
  let origin = start.cell - start.position % {{ taps }};
  # for age in range(taps)
  let tap{{ age }} = taps_at(id.x * {{ taps }} + {{ taps - 1 - age }});
  # endfor
  # for age in range(1, taps)
  let cell{{ age }} = origin + (start.position + {{ taps - age }}) % {{ taps }};
  var input{{ age }} = select(0, ring[cell{{ age }} * WIDTH + id.x], start.position >= {{ age }});
  # endfor

  for (var index = id.z; index < end; index++) {
    let at = index * WIDTH + id.x;
    let input0 = x[at]{{ " * before[at]" if "before" in widths }};
    let sum = {% for age in range(taps) %}tap{{ age }} * input{{ age }} + {% endfor %}{{ "bias_at(id.x)" if "bias" in widths else 0 }};
    y[at] = sum{{ " * sigmoid(sum)" if silu }}{{ " * after[at]" if "after" in widths }};
    if index + {{ taps }} >= end { ring[batch[index].cell * WIDTH + id.x] = input0; }
    # for age in range(taps - 1, 0, -1)
    input{{ age }} = input{{ age - 1 }};
    # endfor
  }
# endblock
