// Many tokens times a quantised matrix, on the matrix units that Chromium offers as an experiment: f16 products summed
// in f32. A workgroup owns 128 weight rows by 128 tokens. Each of its eight subgroups owns 64 by 32, as 4 by 2 matrices
// of 16 by 16. With two matrices, the rows are half from each, and a subgroup has the same 32 of both.

# extends "project.wgsl"

# block shared
const PITCH = 40u;  // a slice, and a gap that spreads the rows over the banks
alias Left = subgroup_matrix_left<f16, 16, 16>;
alias Right = subgroup_matrix_right<f16, 16, 16>;
var<workgroup> w_tile: array<f16, 128 * PITCH>;
var<workgroup> x_tile: array<f16, 128 * PITCH>;
var<workgroup> results: array<f32, 8 * 512>;  // two matrices of each subgroup, on their way out

fn stage_weights(w: Slice, row: u32) {
  # for q in range(8)
  let quad{{ q }} = vec4<f16>(w.quads[{{ q }}] * w.scale[{{ q // 4 }}] + w.minimum[{{ q // 4 }}]);
  {% for i in range(4) %}w_tile[row * PITCH + {{ 4 * q + i }}] = quad{{ q }}[{{ i }}]; {% endfor %}
  # endfor
}
# endblock

# block product
  let team = thread / 32;
  let matrix = thread / {{ outputs }};  // the first 128 threads each fetch a row, and the others a token
  let row_start = first_slice(work, work.row + thread % {{ outputs }});
  let input = input_row(work.token + thread % 128);
  # set rows = (0, 16, 64, 80)
  # for j in range(2)
  #   for row in rows
  var sums{{ j }}_{{ row }} = subgroup_matrix_result<f32, 16, 16>();
  #   endfor
  # endfor
  # for format in formats
  var w{{ loop.index0 }}: Raw_{{ format }};
  if matrix == {{ loop.index0 }} { w{{ loop.index0 }} = load_{{ format }}(work.planes[{{ loop.index0 }}], row_start); }
  # endfor
  # for i in range(4)
  var x{{ i }} = staged[input * 4 + {{ i }}];
  # endfor

  for (var slice = 0u; slice < SLICES; slice++) {
    let next = min(slice + 1, SLICES - 1);
    # for format in formats
    if matrix == {{ loop.index0 }} {
      stage_weights(decode_{{ format }}(w{{ loop.index0 }}), thread);
      w{{ loop.index0 }} = load_{{ format }}(work.planes[{{ loop.index0 }}], row_start + next);
    }
    # endfor
    if thread >= 128 {
      # for i in range(4)
      #   for k in range(8)
      x_tile[(thread - 128) * PITCH + {{ 8 * i + k }}] = bitcast<vec2<f16>>(x{{ i }}[{{ k // 2 }}])[{{ k % 2 }}];
      #   endfor
      x{{ i }} = staged[(next * INPUT_ROWS + input) * 4 + {{ i }}];
      # endfor
    }
    workgroupBarrier();
    # for k in (0, 16)
    {
      # for j in range(2)
      let a{{ j }} = subgroupMatrixLoad<Left, row_major>(&x_tile, (team / 2 * 32 + {{ 16 * j }}) * PITCH + {{ k }}, PITCH);
      # endfor
      # for row in rows
      let b{{ row }} = subgroupMatrixLoad<Right, col_major>(&w_tile, (team % 2 * 32 + {{ row }}) * PITCH + {{ k }}, PITCH);
      #   for j in range(2)
      sums{{ j }}_{{ row }} = subgroupMatrixMultiplyAccumulate(a{{ j }}, b{{ row }}, sums{{ j }}_{{ row }});
      #   endfor
      # endfor
    }
    # endfor
    workgroupBarrier();
  }

  # for j in range(2)
  #   for row in rows[:2]
  subgroupMatrixStore<row_major>(&results, team * 512, sums{{ j }}_{{ row }}, 16u);
  subgroupMatrixStore<row_major>(&results, team * 512 + 256, sums{{ j }}_{{ row + 64 }}, 16u);
  workgroupBarrier();
  for (var i = thread % 32; i < 256; i += 32) {
    let token = work.token + team / 2 * 32 + {{ 16 * j }} + i / 16;
    let row = work.row + team % 2 * 32 + {{ row }} + i % 16;
    let sums = vec2f(results[team * 512 + i], results[team * 512 + 256 + i]) * scales[input_row(token)].x;
    store(work, token, row, sums, residual_at(token, row));
    {{ "store(work, token, row + 64, sums.yy, residual_at(token, row + 64));" if outputs == 128 }}
  }
  workgroupBarrier();
  #   endfor
  # endfor
# endblock
