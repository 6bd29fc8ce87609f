// Many tokens times a matrix, on matrix units: f16 products summed in f32. A workgroup owns `rows` weight rows by
// `tokens` tokens, and takes `depth` slices a step. Its subgroups divide that block three ways: `across` the rows,
// `down` the tokens, and in `splits` along the slices, which gives a small product enough threads to fill a device.
// Each keeps its sums in matrices of `side` by `side`, so that what it loads from shared memory serves several.

# extends "project.wgsl"

# block shared
const PITCH = {{ 4 * depth + 1 }}u;  // a row's 16-byte words, and a gap that spreads the rows over the banks
const RESULT_PITCH = {{ rows // 4 + 1 }}u;
const BUFFER = {{ rows + tokens }} * PITCH;
alias Left = subgroup_matrix_left<f16, {{ side }}, {{ side }}>;
alias Right = subgroup_matrix_right<f16, {{ side }}, {{ side }}>;
// The weights and then the tokens; at the end, sums on their way out.
var<workgroup> tile: array<vec4u, max({{ stages }} * BUFFER, {{ splits * down * side }} * RESULT_PITCH)>;
var<private> base: u32;

fn stage_weights(w: Slice, row: u32, layer: u32) {
  # if halves
  # for word in range(4)
  {
    let scale = vec2<f16>(f16(w.scale[{{ word // 2 }}]));
    let minimum = vec2<f16>(f16(w.minimum[{{ word // 2 }}]));
    let b = w.bytes[{{ word // 2 }}].{{ "zzww" if word % 2 else "xxyy" }} >> vec4u(0, 8, 0, 8);
    let h = (b & vec4u(0x00ff00ff)) ^ vec4u(0x64806480);
    tile[base + row * PITCH + layer * 4 + {{ word }}] = vec4u({% for i in "xyzw" %}bitcast<u32>(fma(bitcast<vec2<f16>>(h.{{ i }}) - vec2<f16>(1152), scale, minimum)), {% endfor %});
  }
  # endfor
  # else
  # for q in range(8)
  let quad{{ q }} = w.quads[{{ q }}] * w.scale[{{ q // 4 }}] + w.minimum[{{ q // 4 }}];
  # endfor
  # for word in range(4)
  tile[base + row * PITCH + layer * 4 + {{ word }}] = vec4u({% for q in (2 * word, 2 * word + 1) %}pack2x16float(quad{{ q }}.xz), pack2x16float(quad{{ q }}.yw), {% endfor %});
  # endfor
  # endif
}

// Four sums of one token, from all the splits.
fn result_quad(token: u32, quad: u32) -> vec4f {
  return {% for split in range(splits) %}{{ " + " if split }}bitcast<vec4f>(tile[(token + {{ split * down * side }}) * RESULT_PITCH + quad]){% endfor %};
}
# endblock

# block product
# from "tile_weights.wgsl" import start_weights, step_weights with context
# set own_rows, own_tokens = range(rows // across // side), range(tokens // down // side)
# set words = 4 * depth
# set x_loads = range((tokens * words + threads - 1) // threads)
# set ragged = width // 32 % depth
  let team = thread / {{ subgroup }};
  let first_row = team % {{ across }} * {{ rows // across }};
  let band = team / {{ across }} % {{ down }};
  let split = team / {{ across * down }} % {{ splits }};
  let w_at = first_row * PITCH + split * {{ words // splits }};
  let x_at = ({{ rows }} + band * {{ tokens // down }}) * PITCH + split * {{ words // splits }};
  # for j in own_tokens
  {% for i in own_rows %}var sums{{ j }}_{{ i }} = subgroup_matrix_result<f32, {{ side }}, {{ side }}>(); {% endfor %}
  # endfor

  {{ start_weights(formats) }}
  let word = thread % {{ words }};
  # for i in x_loads
  let token{{ i }} = (thread + {{ i * threads }}) / {{ words }} % {{ tokens }};
  let input{{ i }} = input_row(work.token + token{{ i }}) * (SLICES * 4);
  var x{{ i }} = staged[input{{ i }} + min(word, SLICES * 4 - 1)];
  # endfor

  for (var slice = 0u; slice < SLICES; slice += {{ depth }}) {
    base = slice / {{ depth }} % {{ stages }} * BUFFER;
    {{ step_weights(formats) }}
    # for i in x_loads
    tile[base + ({{ rows }} + token{{ i }}) * PITCH + word] = {{ "select(vec4u(), x%d, slice * 4 + word < SLICES * 4)" % i if ragged else "x%d" % i }};
    x{{ i }} = staged[input{{ i }} + min(slice * 4 + {{ words }} + word, SLICES * 4 - 1)];
    # endfor
    workgroupBarrier();
    # for k in range(0, words // splits, side // 8)
    {
      # for j in own_tokens
      let a{{ j }} = subgroupMatrixLoad<Left, row_major>(&tile, base + x_at + {{ j * side }} * PITCH + {{ k }}, PITCH);
      # endfor
      # for i in own_rows
      let b{{ i }} = subgroupMatrixLoad<Right, col_major>(&tile, base + w_at + {{ i * side }} * PITCH + {{ k }}, PITCH);
      {% for j in own_tokens %}sums{{ j }}_{{ i }} = subgroupMatrixMultiplyAccumulate(a{{ j }}, b{{ i }}, sums{{ j }}_{{ i }}); {% endfor %}
      # endfor
    }
    # endfor
    {{ "workgroupBarrier();" if stages == 1 }}
  }

  // A matrix's elements cannot be named, so they leave through shared memory, a row of matrices at a time.
  # set quads = outputs // 4
  # set stores = range(0, down * side * quads, threads)
  let quad = thread % {{ quads }};
  let row = work.row + quad * 4;
  # for j in own_tokens
  {
    {{ "workgroupBarrier();" if j or stages > 1 }}
    # for i in own_rows
    subgroupMatrixStore<row_major>(&tile, (split * {{ down }} + band) * {{ side }} * RESULT_PITCH + first_row / 4 + {{ i * side // 4 }}, sums{{ j }}_{{ i }}, RESULT_PITCH);
    # endfor
    # for first in stores
    let place{{ first }} = (thread + {{ first }}) / {{ quads }} % {{ down * side }};
    let to{{ first }} = work.token + place{{ first }} / {{ side }} * {{ tokens // down }} + {{ j * side }} + place{{ first }} % {{ side }};
    let scale{{ first }} = scales[input_row(to{{ first }})].x;
    #   if in_quads
    let addend{{ first }} = residual_at(to{{ first }}, row);
    #   endif
    # endfor
    workgroupBarrier();
    # for first in stores
    if thread + {{ first }} < {{ down * side * quads }} {
      let sums = result_quad(place{{ first }}, quad) * scale{{ first }};
      let ups = {{ "result_quad(place%d, quad + %d) * scale%d" % (first, quads, first) if formats | length > 1 else "sums" }};
      # if in_quads
      store(work, to{{ first }}, row, mat2x4f(sums, ups), addend{{ first }});
      # else
      for (var i = 0u; i < 4; i++) { store(work, to{{ first }}, row + i, vec2f(sums[i], ups[i]), residual_at(to{{ first }}, row + i)); }
      # endif
    }
    # endfor
  }
  # endfor
# endblock
