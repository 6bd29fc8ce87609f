// One token times a matrix. A team of LANES threads shares `rows` outputs, and lane l owns slices l, l + LANES, ... of
// them, so a team's loads are consecutive. The workgroup stages x in shared memory, `steps` slices a lane at a time,
// and has all the weights for those steps in flight before it waits: small models are bound by that latency.
// Loops are unrolled here because the checks that WebGPU adds to them stop drivers from doing so.

# extends "project.wgsl"

# block shared
const LANES = {{ lanes }}u;
const THREADS = {{ threads }}u;
# set staged_slices = [steps * lanes, (width + 31) // 32] | min
var<workgroup> staged: array<vec4f, {{ staged_slices * 9 }}>;  // 9 quads a slice keeps lanes on different banks
var<workgroup> squares: array<f32, THREADS>;
# if caps.subgroup_min < lanes
var<workgroup> partial: array<vec4f, THREADS>;
# endif

// Gives every thread its team's total. `together` threads share a subgroup; any more meet in shared memory.
fn team_sum(own: vec4f, thread: u32, together: u32) -> vec4f {
  var sum = own;
  # if caps.subgroup_min
  #   for distance in (1, 2, 4, 8, 16, 32, 64) if distance < lanes
  if together > {{ distance }} { sum += subgroupShuffleXor(sum, {{ distance }}u); }
  #   endfor
  # endif
  # if caps.subgroup_min < lanes
  if together < LANES {
    partial[thread] = sum;
    workgroupBarrier();
    sum = vec4f();
    for (var lane = 0u; lane < LANES; lane += together) { sum += partial[thread / LANES * LANES + lane]; }
    workgroupBarrier();
  }
  # endif
  return sum;
}
# endblock

# block product
# set slices = (width + 31) // 32
# set sums = rows * formats | length
  let lane = thread % LANES;
  let row = work.row + thread / LANES * {{ rows }};
  let addend = residual_at(work.token, min(row + lane % {{ rows }}, work.rows - 1));
  var sums = vec4f();  // the first matrix's rows, and then the second's
  var own_squares = 0.0;

  # for first in range(0, slices, steps * lanes)
  #   set count = [steps * lanes, slices - first] | min
  #   set passes = (count * 8 + threads - 1) // threads
  {
    # for i in range(passes)
    let quad{{ i }} = min(thread + {{ i * threads }}, {{ count * 8 - 1 }});
    let x{{ i }} = x_quad(work.token, {{ first * 8 }} + quad{{ i }});
    let norm{{ i }} = norm_quad({{ first * 8 }} + quad{{ i }});
    # endfor
    # for step in range(0, count, lanes)
    #   for sum in range(sums)
    let w{{ step }}_{{ sum }} = load_{{ formats[sum // rows] }}(
      work.planes[{{ sum // rows }}], first_slice(work, row + {{ sum % rows }}) + min(lane + {{ first + step }}, SLICES - 1));
    #   endfor
    # endfor

    {{ "workgroupBarrier();" if first }}
    # for i in range(passes)
    if thread + {{ i * threads }} < {{ count * 8 }} {
      staged[quad{{ i }} + quad{{ i }} / 8] = x{{ i }} * norm{{ i }};
      own_squares += dot(x{{ i }}, x{{ i }});
    }
    # endfor
    {{ "squares[thread] = own_squares;" if norm }}
    workgroupBarrier();

    # for step in range(0, count, lanes)
    if {{ "true" if step + lanes <= count else "lane < %d" % (count - step) }} {
      let at = (lane + {{ step }}) * 9;
      let quads = array({% for q in range(8) %}staged[at + {{ q }}], {% endfor %});
      # for sum in range(sums)
      sums[{{ sum }}] += slice_dot(decode_{{ formats[sum // rows] }}(w{{ step }}_{{ sum }}), quads);
      # endfor
    }
    # endfor
  }
  # endfor

  # if norm
  let some_squares = {% for other in range(0, threads, lanes) %}squares[lane + {{ other }}] + {% endfor %}0;
  #   if sums < 4
  sums.w = some_squares;
  sums = team_sum(sums, thread, together);
  sums *= inverse_rms(sums.w);
  #   else
  sums = team_sum(sums, thread, together) * inverse_rms(team_sum(vec4f(some_squares), thread, together).x);
  #   endif
  # else
  sums = team_sum(sums, thread, together);
  # endif
  # for r in range(rows)
  if lane == {{ r }} { store(work, work.token, row + {{ r }}, vec2f(sums[{{ r }}], sums[{{ (r + rows) % 4 }}]), addend); }
  # endfor
# endblock
