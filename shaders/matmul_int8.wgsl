// Many tokens times a quantised matrix, in packed dot products of bytes. A workgroup owns `rows` weight rows by `tokens`
// tokens, and a thread `own` by `own` of them, so each 16 bytes that it reads from shared memory serve many products.
// A small tile has `depth` teams, one for each slice of a step, which gives it enough threads to fill a device.

# extends "project.wgsl"

# block shared
// For each slice of a step: the rows' low halves, high halves and scales, and then the same for the tokens.
// At the end it holds the teams' sums.
const LAYER = {{ 3 * (rows + tokens) + (4 if depth > 1 else 0) }}u;
var<workgroup> tile: array<vec4u, max({{ depth }} * LAYER, {{ threads * own * own // 4 if depth > 1 else 0 }})>;

fn stage_weights(w: Slice, row: u32, layer: u32) {
  tile[layer * LAYER + row] = w.bytes[0];
  tile[layer * LAYER + {{ rows }} + row] = w.bytes[1];
  tile[layer * LAYER + {{ 2 * rows }} + row] = bitcast<vec4u>(vec4f(w.scale, w.minimum));
}
# endblock

# macro dot16(w, x)
{% for i in "xyzw" %}{{ " + " if not loop.first }}dot4I8Packed({{ w }}.{{ i }}, {{ x }}.{{ i }}){% endfor %}
# endmacro

# block product
# from "tile_weights.wgsl" import start_weights, step_weights with context
# set columns, bands = rows // own, tokens // own
# set by_halves = formats | select("in", halved) | list
# set minimums = formats | select("in", ("q2_k", "q4_1", "q4_k", "q5_1", "q5_k")) | list
# set x_loads = range((tokens * depth + threads - 1) // threads)
  // This thread's rows are column + {{ columns }}i, and its tokens band + {{ bands }}j. Neighbours pair up on their rows,
  // since shared memory serves a pair's equal reads as one.
  let member = thread % {{ columns * bands }};
  let column = member / 2 % {{ columns }};
  let band = member / {{ 2 * columns }} * 2 + member % 2;
  let w_at = thread / {{ columns * bands }} % {{ depth }} * LAYER + column;
  let x_at = thread / {{ columns * bands }} % {{ depth }} * LAYER + {{ 3 * rows }} + band;
  # for j in range(own)
  var sums{{ j }} = array<f32, {{ own }}>();
  # endfor

  {{ start_weights(formats) }}
  let input = input_row(work.token + thread % {{ tokens }});
  # macro load_x(declare, i, slice)
    let place{{ i }} = min({{ slice }} + x_layer{{ i }}, SLICES - 1) * INPUT_ROWS + input;
    {{ declare }}x_low{{ i }} = staged[place{{ i }} * 2];
    {{ declare }}x_high{{ i }} = staged[place{{ i }} * 2 + 1];
    {{ declare }}x_scale{{ i }} = scales[place{{ i }}];
  # endmacro
  # for i in x_loads
  let x_layer{{ i }} = (thread + {{ i * threads }}) / {{ tokens }} % {{ depth }};
  {{ load_x("var ", i, "0") }}
  # endfor

  for (var slice = 0u; slice < SLICES; slice += {{ depth }}) {
    {{ step_weights(formats) }}
    # for i in x_loads
    let to{{ i }} = x_layer{{ i }} * LAYER + {{ 3 * rows }} + thread % {{ tokens }};
    tile[to{{ i }}] = x_low{{ i }};
    tile[to{{ i }} + {{ tokens }}] = x_high{{ i }};
    tile[to{{ i }} + {{ 2 * tokens }}] = bitcast<vec4u>({{ "select(vec4f(), x_scale%d, slice + x_layer%d < SLICES)" % (i, i) if width // 32 % depth else "x_scale%d" % i }});
    {{ load_x("", i, "slice + %d" % depth) }}
    # endfor
    workgroupBarrier();

    # for i in range(own)
    let low{{ i }} = tile[w_at + {{ columns * i }}];
    let high{{ i }} = tile[w_at + {{ rows + columns * i }}];
    let scale{{ i }} = bitcast<vec4f>(tile[w_at + {{ 2 * rows + columns * i }}]);
    # endfor
    # for j in range(own)
    {
      let low = tile[x_at + {{ bands * j }}];
      let high = tile[x_at + {{ tokens + bands * j }}];
      let scale = bitcast<vec4f>(tile[x_at + {{ 2 * tokens + bands * j }}]);
      # for i in range(own)
      #   set first, second, sum = dot16("low%d" % i, "low") | trim, dot16("high%d" % i, "high") | trim, "sums%d[%d]" % (j, i)
      #   if by_halves
      {{ sum }} = fma(fma(f32({{ first }}), scale{{ i }}.x, f32({{ second }}) * scale{{ i }}.y), scale.x, {{ sum }});
      {{ "%s += dot(scale%d.zw, scale.zw);" % (sum, i) if minimums }}
      #   else
      {{ sum }} = fma(f32({{ first }} + {{ second }}), scale{{ i }}.x * scale.x, {{ sum }});
      {{ "%s = fma(scale%d.z, scale.y, %s);" % (sum, i, sum) if minimums }}
      #   endif
      # endfor
    }
    # endfor
    workgroupBarrier();
  }

  # if depth == 1
  #   for j in range(own)
  #     for i in range(outputs // columns)
  {
    let token = work.token + band + {{ bands * j }};
    let row = work.row + column + {{ columns * i }};
    store(work, token, row, vec2f(sums{{ j }}[{{ i }}], sums{{ j }}[{{ (i + own // 2) % own }}]), addend_at(work, token, row));
  }
  #     endfor
  #   endfor
  # else
  // Word (j, member) of a team has that member's four sums for its token j.
  #   for j in range(4)
  tile[{{ j * threads }} + thread] = bitcast<vec4u>(vec4f({% for i in range(4) %}sums{{ j }}[{{ i }}], {% endfor %}));
  #   endfor
  workgroupBarrier();
  for (var j = thread / {{ columns * bands }}; j < 4; j += {{ depth }}) {
    let sums = {% for team in range(depth) %}{{ " + " if team }}bitcast<vec4f>(tile[j * {{ threads }} + {{ team * columns * bands }} + member]){% endfor %};
    let token = work.token + band + {{ bands }} * j;
    # for i in range(outputs // columns)
    let addend{{ i }} = addend_at(work, token, work.row + column + {{ columns * i }});
    # endfor
    # for i in range(outputs // columns)
    store(work, token, work.row + column + {{ columns * i }}, vec2f(sums[{{ i }}], sums[{{ (i + 2) % 4 }}]), addend{{ i }});
    # endfor
  }
  # endif
# endblock
