// One token times a few long rows. A workgroup owns one output, so that the device has enough of them, and a thread
// every 256th slice of it; or of floats, every 256th run of 8, so that neighbours' loads are consecutive.
// No element of x is used twice in a workgroup, so none is staged.

# extends "project.wgsl"

# block shared
const LANES = {{ lanes }}u;
const THREADS = {{ threads }}u;
var<workgroup> teams: array<vec4f, THREADS / LANES>;
# include "team.wgsl"
# endblock

# block product
# from "floats.wgsl" import widen
  let addend = addend_at(work, work.token, work.row);
  var own = vec4f();  // the matrices' sums, and then x's squares
  # for first in range(0, runs, threads)
  {{ "if thread + %d < %d" % (first, runs) if first + threads > runs }} {
    let run = thread + {{ first }};
    # for q in range(quads)
    let x{{ q }} = x_quad(work.token, run * {{ quads }} + {{ q }});
    own.z += dot(x{{ q }}, x{{ q }});
    # endfor
    let quads = array({% for q in range(quads) %}x{{ q }} * norm_quad(run * {{ quads }} + {{ q }}), {% endfor %});
    # for format in formats
    #   set planes, sum = "work.planes[%d]" % loop.index0, "own[%d]" % loop.index0
    #   if quads == 8
    {{ sum }} += slice_dot(decode_{{ format }}(load_{{ format }}({{ planes }}, first_slice(work, work.row) + run)), quads);
    #   elif format == "f32"
    #     for q in range(2)
    {{ sum }} += dot(bitcast<vec4f>(matrices[{{ planes }}.x + first_slice(work, work.row) * 8 + run * 2 + {{ q }}]), quads[{{ q }}]);
    #     endfor
    #   else
    {
      let words = matrices[{{ planes }}.x + first_slice(work, work.row) * 4 + run];
      {{ sum }} += dot({{ widen(format, "words.xy") }}, quads[0]) + dot({{ widen(format, "words.zw") }}, quads[1]);
    }
    #   endif
    # endfor
  }
  # endfor
  own = team_sum(own, thread, together);
  if thread % LANES == 0 { teams[thread / LANES] = own; }
  workgroupBarrier();
  if thread == 0 {
    let sums = {% for team in range(threads // lanes) %}{{ " + " if team }}teams[{{ team }}]{% endfor %};
    store(work, work.token, work.row, sums.xy * inverse_rms(sums.z), addend);
  }
# endblock
