// Norms and narrows the activations of a matmul, once for all its tiles. A workgroup owns a row, and a thread every
// 64th slice of it. Slice s of row r goes to place s * ROWS + r, so that a tile's loads are consecutive.
// As "int8", a slice is 32 signed bytes with a scale, and its sums: of all, and of each half.
// As "f16", it is divided by its row's largest element, which then cannot overflow, and that is the scale.

# from "floats.wgsl" import vector
var<storage, read> x: array<vec4f>;
# if norm
var<storage, read> vectors: array<vec4u>;
{{ vector("norm", norm) }}
# endif
var<storage, read_write> staged: array<vec4u>;
var<storage, read_write> scales: array<vec4f>;

const ROWS = {{ rows }}u;
const SLICES = {{ width // 32 }}u;
var<workgroup> measures: array<vec2f, 64>;  // a thread's sum of squares, and its largest element

fn largest(a: vec4f) -> f32 { return max(max(a.x, a.y), max(a.z, a.w)); }

# macro load_slice()
    # for q in range(8)
    let raw{{ q }} = x[(input * SLICES + slice) * 8 + {{ q }}];
    let x{{ q }} = raw{{ q }}{{ " * norm_quad(slice * 8 + %d)" % q if norm }};
    # endfor
    let top = largest({% for q in range(7) %}max(abs(x{{ q }}), {% endfor %}abs(x7){{ ")" * 7 }});
    let squares = {% for q in range(8) %}dot(raw{{ q }}, raw{{ q }}) + {% endfor %}0;
# endmacro

@compute @workgroup_size(64)
fn main(
  @builtin(workgroup_id) group: vec3u,
  @builtin(num_workgroups) groups: vec3u,
  @builtin(local_invocation_index) thread: u32,
) {
  let input = group.z * groups.x + group.x;
  var row = vec2f();
  # if norm or form == "f16"
  for (var slice = thread; slice < SLICES; slice += 64) {
    {{ load_slice() }}
    row = vec2f(row.x + squares, max(row.y, top));
  }
  measures[thread] = row;
  workgroupBarrier();
  row = vec2f();
  # for other in range(64)
  row = vec2f(row.x + measures[{{ other }}].x, max(row.y, measures[{{ other }}].y));
  # endfor
  # endif
  let inverse_rms = {{ "inverseSqrt(row.x / %d + %s)" % (width, epsilon) if norm else "1.0" }};

  for (var slice = thread; slice < SLICES; slice += 64) {
    {{ load_slice() }}
    let place = slice * ROWS + input;
    # if form == "int8"
    let inverse = 127 / max(top, 1e-30);
    #   for q in range(8)
    let whole{{ q }} = round(x{{ q }} * inverse);
    #   endfor
    #   for half in (0, 4)
    staged[place * 2 + {{ half // 4 }}] = vec4u({% for q in range(half, half + 4) %}pack4xI8(vec4i(whole{{ q }})), {% endfor %});
    #   endfor
    let halves = vec2f(dot(whole0 + whole1 + whole2 + whole3, vec4f(1)), dot(whole4 + whole5 + whole6 + whole7, vec4f(1)));
    // `max` drops a NaN, and the sum of squares brings it back.
    scales[place] = vec4f(1, halves.x + halves.y, halves) * select(squares, top / 127 * inverse_rms, squares >= 0);
    # else
    let inverse = 1 / max(row.y, 1e-30);
    #   for q in range(0, 8, 2)
    staged[place * 4 + {{ q // 2 }}] = vec4u({% for quad in (q, q + 1) %}pack2x16float(x{{ quad }}.xy * inverse), pack2x16float(x{{ quad }}.zw * inverse), {% endfor %});
    #   endfor
    if slice == 0 { scales[place] = vec4f(row.y * inverse_rms); }
    # endif
  }
}
