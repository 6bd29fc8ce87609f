// One token times a matrix. A team of LANES threads shares `rows` outputs, and lane l owns slices l, l + LANES, ... of
// them, so a team's loads are consecutive. The workgroup stages x in shared memory, a slice a lane at a time, and has the
// next weights in flight while it works on these.
// That loop is not unrolled: a large model's weights push the code out of the cache, so it is fetched for every layer.

# extends "project.wgsl"

# block shared
const LANES = {{ lanes }}u;
const THREADS = {{ threads }}u;
var<workgroup> staged: array<vec4f, 9 * LANES>;  // 9 quads a slice keeps lanes on different banks
var<workgroup> squares: array<f32, THREADS>;
# include "team.wgsl"
# endblock

# block product
# set slices = (width + 31) // 32
# set sums = rows * formats | length
  let lane = thread % LANES;
  let row = work.row + thread / LANES * {{ rows }};
  let addend = addend_at(work, work.token, row + lane % {{ rows }});
  var sums = vec4f();  // two rows, or a row of each matrix; and last, the norm's sum of squares
  var own_squares = 0.0;

  # set passes = range(0, lanes * 8, threads)
  # macro fetch(declare, first)
    # for i in passes
    {{ declare }}x{{ i }} = x_quad(work.token, min({{ first }} * 8 + thread + {{ i }}, SLICES * 8 - 1));
    {{ declare }}norm{{ i }} = norm_quad(min({{ first }} * 8 + thread + {{ i }}, SLICES * 8 - 1));
    # endfor
    # for sum in range(sums)
    {{ declare }}next{{ sum }} = load_{{ formats[sum // rows] }}(
      work.planes[{{ sum // rows }}], first_slice(work, row + {{ sum % rows }}) + min({{ first }} + lane, SLICES - 1));
    # endfor
  # endmacro
  {{ fetch("var ", 0) }}
  {{ "for (var first = 0u; first < SLICES; first += LANES) { workgroupBarrier();" if slices > lanes else "{ const first = 0u;" }}
    # for i in passes
    let quad{{ i }} = thread + {{ i }};
    if quad{{ i }} < LANES * 8{{ " && first * 8 + quad%d < SLICES * 8" % i if slices % lanes }} {
      staged[quad{{ i }} + quad{{ i }} / 8] = x{{ i }} * norm{{ i }};
      own_squares += dot(x{{ i }}, x{{ i }});
    }
    # endfor
    {{ "squares[thread] = own_squares;" if norm }}
    # for sum in range(sums)
    let w{{ sum }} = next{{ sum }};
    # endfor
    # if slices > lanes
    if first + LANES < SLICES { {{ fetch("", "(first + LANES)") }} }
    # endif
    workgroupBarrier();

    if {{ "first + lane < SLICES" if slices % lanes else "true" }} {
      let quads = array({% for q in range(8) %}staged[lane * 9 + {{ q }}], {% endfor %});
      # for sum in range(sums)
      sums[{{ sum }}] += slice_dot(decode_{{ formats[sum // rows] }}(w{{ sum }}), quads);
      # endfor
    }
  }

  # if norm
  sums.w = {% for other in range(0, threads, lanes) %}squares[lane + {{ other }}] + {% endfor %}0;
  # endif
  sums = team_sum(sums, thread, together);
  sums *= inverse_rms(sums.w);
  # for r in range(rows)
  if lane == {{ r }} { store(work, work.token, row + {{ r }}, vec2f(sums[{{ r }}], sums.y), addend); }
  # endfor
# endblock
