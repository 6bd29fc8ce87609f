// Many tokens times a quantised matrix, in packed dot products of bytes. A workgroup owns `rows` weight rows by `tokens`
// tokens, and a thread 8 by 8 of them, so each 16 bytes that it reads from shared memory serve 32 dot products.
// While a slice is multiplied, the next one's loads are in flight. With two matrices, the rows are half from each.

# extends "project.wgsl"

# block shared
var<workgroup> w_tile: array<vec4u, {{ 2 * rows }}>;  // [half][row]
var<workgroup> w_scales: array<vec4f, {{ rows }}>;  // each half's scale, and then each half's minimum
var<workgroup> x_tile: array<vec4u, {{ 2 * tokens }}>;
var<workgroup> x_scales: array<vec4f, {{ tokens }}>;

fn stage_weights(w: Slice, row: u32) {
  w_tile[row] = w.bytes[0];
  w_tile[{{ rows }} + row] = w.bytes[1];
  w_scales[row] = vec4f(w.scale, w.minimum);
}
# endblock

# macro dot16(w, x)
{% for i in "xyzw" %}{{ " + " if not loop.first }}dot4I8Packed({{ w }}.{{ i }}, {{ x }}.{{ i }}){% endfor %}
# endmacro

# block product
# set columns, bands = rows // 8, tokens // 8
# set by_halves = formats | select("in", ("q2_k", "q3_k", "q6_k")) | list
# set minimums = formats | select("in", ("q2_k", "q4_1", "q4_k", "q5_1", "q5_k")) | list
  // This thread's rows are column + {{ columns }}i, and its tokens band + {{ bands }}j. Neighbours pair up on their rows,
  // since shared memory serves a pair's equal reads as one.
  let column = thread / 2 % {{ columns }};
  let band = thread / {{ 2 * columns }} * 2 + thread % 2;
  let matrix = thread / {{ outputs }};  // the first threads each fetch a row, and the last ones a token
  let fetched = thread - {{ threads - tokens }};
  let row_start = first_slice(work, work.row + thread % {{ outputs }});
  let input = input_row(work.token + fetched % {{ tokens }});
  # for j in range(8)
  var sums{{ j }} = array<f32, 8>();
  # endfor
  # for format in formats
  var w{{ loop.index0 }}: Raw_{{ format }};
  if matrix == {{ loop.index0 }} { w{{ loop.index0 }} = load_{{ format }}(work.planes[{{ loop.index0 }}], row_start); }
  # endfor
  var x_low = staged[input * 2];
  var x_high = staged[input * 2 + 1];
  var x_scale = scales[input];

  for (var slice = 0u; slice < SLICES; slice++) {
    let next = min(slice + 1, SLICES - 1);
    # for format in formats
    if matrix == {{ loop.index0 }} {
      stage_weights(decode_{{ format }}(w{{ loop.index0 }}), thread);
      w{{ loop.index0 }} = load_{{ format }}(work.planes[{{ loop.index0 }}], row_start + next);
    }
    # endfor
    if fetched < {{ tokens }} {
      x_tile[fetched] = x_low;
      x_tile[{{ tokens }} + fetched] = x_high;
      x_scales[fetched] = x_scale;
      let place = next * INPUT_ROWS + input;
      x_low = staged[place * 2];
      x_high = staged[place * 2 + 1];
      x_scale = scales[place];
    }
    workgroupBarrier();

    # for i in range(8)
    let low{{ i }} = w_tile[column + {{ columns * i }}];
    let high{{ i }} = w_tile[column + {{ rows + columns * i }}];
    let scale{{ i }} = w_scales[column + {{ columns * i }}];
    # endfor
    # for j in range(8)
    {
      let low = x_tile[band + {{ bands * j }}];
      let high = x_tile[band + {{ tokens + bands * j }}];
      let scale = x_scales[band + {{ bands * j }}];
      # for i in range(8)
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

  # for j in range(8)
  #   for i in range(outputs // columns)
  {
    let token = work.token + band + {{ bands * j }};
    let row = work.row + column + {{ columns * i }};
    store(work, token, row, vec2f(sums{{ j }}[{{ i }}], sums{{ j }}[{{ (i + 4) % 8 }}]), residual_at(token, row));
  }
  #   endfor
  # endfor
# endblock
