// Many tokens times a matrix, on matrix units: f16 products summed in f32. A subgroup owns BLOCK weight rows by BLOCK
// tokens, as `own` by `own` matrices, so that each one that it loads from shared memory serves several products.
// A workgroup has subgroups `across` the rows, `down` the tokens, and in `splits` along the `depth` slices of a step.
// The splits give a small product enough threads to fill a device.

# extends "project.wgsl"

# block shared
# set words = 4 * depth // splits
const BLOCK = {{ own * side }}u;
const WORDS = {{ words }}u;  // of 16 bytes, that a row gives one split in a step
const PITCH = WORDS + 1;  // this gap, and the one after each block, spread stores over the banks
const RESULT_PITCH = BLOCK / 4 + 1;
alias Left = subgroup_matrix_left<f16, {{ side }}, {{ side }}>;
alias Right = subgroup_matrix_right<f16, {{ side }}, {{ side }}>;
// Each split's blocks of weights, and then each one's blocks of tokens. At the end, block i has subgroup i's sums.
// A matrix's place within a block is a constant, which spares a browser a bounds check that takes 40% of the time.
var<workgroup> blocks: array<array<vec4u, BLOCK * PITCH + 4>, {{ splits * (across + down) }}>;

fn stage(row: u32, word: u32, value: vec4u) {
  blocks[row / BLOCK * {{ splits }} + word / WORDS][row % BLOCK * PITCH + word % WORDS] = value;
}

fn stage_weights(w: Slice, row: u32, layer: u32) {
  # for q in range(8)
  let quad{{ q }} = w.quads[{{ q }}] * w.scale[{{ q // 4 }}] + w.minimum[{{ q // 4 }}];
  # endfor
  # for word in range(4)
  blocks[row / BLOCK * {{ splits }} + layer / (WORDS / 4)][row % BLOCK * PITCH + layer % (WORDS / 4) * 4 + {{ word }}] = vec4u(
    {% for q in (2 * word, 2 * word + 1) %}pack2x16float(quad{{ q }}.xy), pack2x16float(quad{{ q }}.zw), {% endfor %});
  # endfor
}

// Four sums of one of the tokens that are on their way out, from all the splits.
fn result_quad(token: u32, quad: u32) -> vec4f {
  let team = token / {{ side }} * {{ across }} + quad / (BLOCK / 4);
  let at = token % {{ side }} * RESULT_PITCH + quad % (BLOCK / 4);
  return {% for split in range(splits) %}{{ " + " if split }}bitcast<vec4f>(blocks[team + {{ split * across * down }}][at]){% endfor %};
}
# endblock

# block product
# from "tile_weights.wgsl" import start_weights, step_weights with context
# set words = 4 * depth
# set x_loads = range((tokens * words + threads - 1) // threads)
# set ragged = width // 32 % depth
  let team = thread / {{ subgroup }};
  let split = team / {{ across * down }};
  let w_block = &blocks[team % {{ across }} * {{ splits }} + split];
  let x_block = &blocks[({{ across }} + team / {{ across }} % {{ down }}) * {{ splits }} + split];
  # for j in range(own)
  {% for i in range(own) %}var sums{{ j }}_{{ i }} = subgroup_matrix_result<f32, {{ side }}, {{ side }}>(); {% endfor %}
  # endfor

  {{ start_weights(formats) }}
  let word = thread % {{ words }};
  # for i in x_loads
  let token{{ i }} = (thread + {{ i * threads }}) / {{ words }} % {{ tokens }};
  let input{{ i }} = input_row(work.token + token{{ i }}) * (SLICES * 4);
  var x{{ i }} = staged[input{{ i }} + min(word, SLICES * 4 - 1)];
  # endfor

  for (var slice = 0u; slice < SLICES; slice += {{ depth }}) {
    {{ step_weights(formats) }}
    # for i in x_loads
    stage({{ across }} * BLOCK + token{{ i }}, word, {{ "select(vec4u(), x%d, slice * 4 + word < SLICES * 4)" % i if ragged else "x%d" % i }});
    x{{ i }} = staged[input{{ i }} + min(slice * 4 + {{ words }} + word, SLICES * 4 - 1)];
    # endfor
    workgroupBarrier();
    # for k in range(0, words // splits, side // 8)
    {
      # for j in range(own)
      let a{{ j }} = subgroupMatrixLoad<Left, row_major>(x_block, {{ j * side }} * PITCH + {{ k }}, PITCH);
      # endfor
      # for i in range(own)
      let b{{ i }} = subgroupMatrixLoad<Right, col_major>(w_block, {{ i * side }} * PITCH + {{ k }}, PITCH);
      {% for j in range(own) %}sums{{ j }}_{{ i }} = subgroupMatrixMultiplyAccumulate(a{{ j }}, b{{ i }}, sums{{ j }}_{{ i }}); {% endfor %}
      # endfor
    }
    # endfor
    workgroupBarrier();
  }

  // A matrix's elements cannot be named, so they leave through shared memory, a row of matrices at a time.
  # set quads = outputs // 4
  # set stores = range(0, down * side * quads, threads)
  let quad = thread % {{ quads }};
  let row = work.row + quad * 4;
  # for j in range(own)
  {
    {{ "workgroupBarrier();" if j }}
    # for i in range(own)
    subgroupMatrixStore<row_major>(&blocks[team], {{ i * side // 4 }}, sums{{ j }}_{{ i }}, RESULT_PITCH);
    # endfor
    # for first in stores
    let place{{ first }} = (thread + {{ first }}) / {{ quads }} % {{ down * side }};
    let to{{ first }} = work.token + place{{ first }} / {{ side }} * BLOCK + {{ j * side }} + place{{ first }} % {{ side }};
    let scale{{ first }} = scales[input_row(to{{ first }})].x;
    #   if in_quads
    let addend{{ first }} = addend_at(work, to{{ first }}, row);
    #   endif
    # endfor
    workgroupBarrier();
    # for first in stores
    if {{ "thread < %d" % (down * side * quads) if down * side * quads < threads else "true" }} {
      let sums = result_quad(place{{ first }}, quad) * scale{{ first }};
      let ups = {{ "result_quad(place%d, quad + %d) * scale%d" % (first, quads, first) if formats | length > 1 else "sums" }};
      # if in_quads
      store(work, to{{ first }}, row, mat2x4f(sums, ups), addend{{ first }});
      # else
      for (var i = 0u; i < 4; i++) { store(work, to{{ first }}, row + i, vec2f(sums[i], ups[i]), addend_at(work, to{{ first }}, row + i)); }
      # endif
    }
    # endfor
  }
  # endfor
# endblock
