// One token times a few long rows. A workgroup owns one output, so that the device has enough of them, and a thread
// every 256th slice of it. No element of x is used twice in a workgroup, so none is staged.

# extends "project.wgsl"

# block shared
var<workgroup> partial: array<vec3f, {{ threads }} + 16>;  // the matrices' sums, and then x's squares
# endblock

# block product
  var own = vec3f();
  # for first in range(0, (width + 31) // 32, threads)
  if thread + {{ first }} < SLICES {
    let slice = thread + {{ first }};
    # for q in range(8)
    let x{{ q }} = x_quad(work.token, slice * 8 + {{ q }});
    own.z += dot(x{{ q }}, x{{ q }});
    # endfor
    let quads = array({% for q in range(8) %}x{{ q }} * norm_quad(slice * 8 + {{ q }}), {% endfor %});
    # for format in formats
    own[{{ loop.index0 }}] += slice_dot(decode_{{ format }}(load_{{ format }}(work.planes[{{ loop.index0 }}], first_slice(work, work.row) + slice)), quads);
    # endfor
  }
  # endfor
  partial[thread] = own;
  workgroupBarrier();
  if thread < 16 { partial[{{ threads }} + thread] = {% for i in range(0, threads, 16) %}partial[thread + {{ i }}] + {% endfor %}vec3f(); }
  workgroupBarrier();
  if thread == 0 {
    let sums = {% for i in range(16) %}partial[{{ threads + i }}] + {% endfor %}vec3f();
    store(work, work.token, work.row, sums.xy * inverse_rms(sums.z), addend_at(work, work.token, work.row));
  }
# endblock
