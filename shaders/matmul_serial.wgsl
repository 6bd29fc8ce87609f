// The matmul for software adapters, where a barrier costs more than the arithmetic. A thread owns `rows` outputs of
// `tokens` tokens from end to end, and shares nothing.

# extends "project.wgsl"

# block product
  let row = work.row + thread * {{ rows }};
  if row >= work.rows { return; }
  var sums: array<vec4f, {{ tokens }}>;  // for each token, the first matrix's rows and then the second's
  var squares: array<f32, {{ tokens }}>;

  for (var slice = 0u; slice < SLICES; slice++) {
    # for sum in range(4)
    #   set format = formats[sum // rows]
    let w{{ sum }} = decode_{{ format }}(
      load_{{ format }}(work.planes[{{ sum // rows }}], first_slice(work, row + {{ sum % rows }}) + slice));
    # endfor
    let scales = array({% for q in range(8) %}norm_quad(slice * 8 + {{ q }}), {% endfor %});
    for (var t = 0u; t < {{ tokens }}; t++) {
      # for q in range(8)
      let x{{ q }} = x_quad(work.token + t, slice * 8 + {{ q }});
      # endfor
      # if norm
      squares[t] += {% for q in range(8) %}dot(x{{ q }}, x{{ q }}) + {% endfor %}0;
      # endif
      let quads = array({% for q in range(8) %}x{{ q }} * scales[{{ q }}], {% endfor %});
      sums[t] += vec4f({% for sum in range(4) %}slice_dot(w{{ sum }}, quads), {% endfor %});
    }
  }

  for (var t = 0u; t < {{ tokens }}; t++) {
    let scaled = sums[t] * inverse_rms(squares[t]);
    for (var r = 0u; r < {{ rows }}; r++) {
      store(work, work.token + t, row + r, vec2f(scaled[r], scaled[(r + 2) % 4]), addend_at(work, work.token + t, row + r));
    }
  }
# endblock
