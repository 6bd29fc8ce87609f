// Four sequences' tokens times a matrix, for the price of one pass over its weights. As in matvec.wgsl, a team of LANES
// threads shares `rows` outputs, a slice a lane. Here each of a vector's four elements belongs to a token, so a weight
// is decoded once and multiplies all four.

# extends "project.wgsl"

# block shared
const LANES = {{ lanes }}u;
const THREADS = {{ threads }}u;  // a quad of the staged slices each
var<workgroup> staged: array<vec4f, 33 * LANES>;  // 33 elements a slice keeps lanes on different banks
var<workgroup> squares: array<vec4f, THREADS>;
# include "team.wgsl"
# endblock

# block product
# set sums = rows * formats | length
  let lane = thread % LANES;
  let row = work.row + thread / LANES * {{ rows }};
  var own_squares = vec4f();
  # for sum in range(sums)
  var sum{{ sum }} = vec4f();
  # endfor

  # macro fetch(declare, first)
    {{ declare }}quad = min({{ first }} * 8 + thread, SLICES * 8 - 1);
    {{ declare }}xs = mat4x4f({% for t in range(4) %}x_quad(work.token + {{ t }}, quad), {% endfor %});
    {{ declare }}scales = norm_quad(quad);
    # for sum in range(sums)
    {{ declare }}next{{ sum }} = load_{{ formats[sum // rows] }}(
      work.planes[{{ sum // rows }}], first_slice(work, row + {{ sum % rows }}) + min({{ first }} + lane, SLICES - 1));
    # endfor
  # endmacro
  {{ fetch("var ", 0) }}
  for (var first = 0u; first < SLICES; first += LANES) {
    workgroupBarrier();
    if first * 8 + thread < SLICES * 8 {
      let elements = transpose(xs);
      # for i in range(4)
      staged[thread * 4 + thread / 8 + {{ i }}] = elements[{{ i }}] * scales[{{ i }}];
      own_squares += elements[{{ i }}] * elements[{{ i }}];
      # endfor
    }
    # for sum in range(sums)
    let raw{{ sum }} = next{{ sum }};
    # endfor
    if first + LANES < SLICES { {{ fetch("", "(first + LANES)") }} }
    workgroupBarrier();

    if first + lane < SLICES {
      # for sum in range(sums)
      let w{{ sum }} = decode_{{ formats[sum // rows] }}(raw{{ sum }});
      # endfor
      # for half in (0, 1)
      {
        # for q in range(4)
        let x{{ q }} = mat4x4f({% for i in range(4) %}staged[lane * 33 + {{ 16 * half + 4 * q + i }}], {% endfor %});
        # endfor
        # for sum in range(sums)
        sum{{ sum }} += w{{ sum }}.scale[{{ half }}] * ({% for q in range(4) %}{{ " + " if q }}x{{ q }} * w{{ sum }}.quads[{{ 4 * half + q }}]{% endfor %});
        if w{{ sum }}.minimum[{{ half }}] != 0 { sum{{ sum }} += w{{ sum }}.minimum[{{ half }}] * ((x0 + x1 + x2 + x3) * vec4f(1)); }
        # endfor
      }
      # endfor
    }
  }

  var all_squares = vec4f();
  # if norm
  squares[thread] = own_squares;
  workgroupBarrier();
  all_squares = team_sum({% for other in range(0, threads, lanes) %}squares[lane + {{ other }}] + {% endfor %}0, thread, together);
  # endif
  let t = lane % 4;  // lane 4r + t stores token t of row r
  var own = vec2f();
  # for sum in range(sums)
  sum{{ sum }} = team_sum(sum{{ sum }}, thread, together);
  if lane / 4 == {{ sum % rows }} { own[{{ sum // rows }}] = sum{{ sum }}[t] * inverse_rms(all_squares[t]); }
  # endfor
  if lane / 4 < {{ rows }} {
    store(work, work.token + t, row + lane / 4, own, addend_at(work, work.token + t, row + lane / 4));
  }
# endblock
