// Many tokens times a matrix. A workgroup owns 64 weight rows by `tokens` tokens, and a thread 4 rows by an eighth of
// the tokens, in registers. Each step takes one slice.

# extends "project.wgsl"

# block shared
var<workgroup> w_tile: array<vec4f, 8 * 64>;  // [quad][row]
var<workgroup> x_tile: array<vec4f, {{ tokens }} * 8>;  // [token][quad]

fn stage_weights(w: Slice, row: u32, layer: u32) {
  # for q in range(8)
  w_tile[{{ q * 64 }} + row] = w.quads[{{ q }}] * w.scale[{{ q // 4 }}] + w.minimum[{{ q // 4 }}];
  # endfor
}
# endblock

# block product
# from "tile_weights.wgsl" import start_weights, step_weights with context
# set own_tokens = range(tokens // 8)
# set loads = range(tokens // 16)
  let column = thread % 16;  // this thread's tile rows are column + 16i, and its tokens are band + 8j
  let band = thread / 16;
  # for j in own_tokens
  var sums{{ j }} = vec4f();
  # endfor
  {{ start_weights(formats) }}
  var scales = norm_quad(thread % 8);
  # for j in loads
  var x{{ j }} = x_quad(work.token + thread / 8 + {{ 16 * j }}, thread % 8);
  var squares{{ j }} = 0.0;
  # endfor

  for (var slice = 0u; slice < SLICES; slice++) {
    let next = min(slice + 1, SLICES - 1);
    {{ step_weights(formats) }}
    # for j in loads
    x_tile[thread + {{ 128 * j }}] = x{{ j }} * scales;
    squares{{ j }} += dot(x{{ j }}, x{{ j }});
    x{{ j }} = x_quad(work.token + thread / 8 + {{ 16 * j }}, next * 8 + thread % 8);
    # endfor
    scales = norm_quad(next * 8 + thread % 8);
    workgroupBarrier();

    # for q in range(8)
    {
      let w = transpose(mat4x4f({% for i in range(4) %}w_tile[{{ q * 64 + 16 * i }} + column], {% endfor %}));
      # for j in own_tokens
      let a{{ j }} = x_tile[band * 8 + {{ 64 * j + q }}];
      sums{{ j }} = fma(w[3], a{{ j }}.wwww, fma(w[2], a{{ j }}.zzzz, fma(w[1], a{{ j }}.yyyy, fma(w[0], a{{ j }}.xxxx, sums{{ j }}))));
      # endfor
    }
    # endfor
    workgroupBarrier();
  }

  # if norm
  #   for j in loads
  x_tile[thread + {{ 128 * j }}] = vec4f(squares{{ j }});
  #   endfor
  workgroupBarrier();
  # endif
  # for j in own_tokens
  {
    let token = work.token + band + {{ 8 * j }};
    let sums = sums{{ j }} * inverse_rms({% for q in range(8) %}x_tile[band * 8 + {{ 64 * j + q }}].x + {% endfor %}0);
    # for i in range(outputs // 16)
    let to{{ i }} = work.row + column + {{ 16 * i }};
    store(work, token, to{{ i }}, vec2f(sums[{{ i }}], sums[{{ (i + 2) % 4 }}]), addend_at(work, token, to{{ i }}));
    # endfor
  }
  # endfor
# endblock
