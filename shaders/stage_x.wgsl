// Norms and narrows the activations of a matmul, once for all its tiles. A workgroup owns a row, and a thread every
// THREADS-th run of it.
// As "int8", a run is a slice: 32 signed bytes with a scale, and its sums, of all and of each half. Slice s of row r goes
// to place s * ROWS + r, so that a tile's loads are consecutive.
// As "f16", a run is 8 elements. The row is divided by its largest, which then cannot overflow, and that is its scale.

# from "floats.wgsl" import vector
var<storage, read> x: array<vec4f>;
# if norm
var<storage, read> vectors: array<vec4u>;
{{ vector("norm", norm) }}
# endif
var<storage, read_write> staged: array<vec4u>;
var<storage, read_write> scales: array<vec4f>;

# set quads = 8 if form == "int8" else 2
const THREADS = {{ threads }}u;
const RUNS = {{ width // (4 * quads) }}u;
var<workgroup> measures: array<vec2f, THREADS + 16>;  // a sum of squares, and a largest element

fn largest(a: vec4f) -> f32 { return max(max(a.x, a.y), max(a.z, a.w)); }
fn joined(a: vec2f, b: vec2f) -> vec2f { return vec2f(a.x + b.x, max(a.y, b.y)); }

struct Run { x: array<vec4f, {{ quads }}>, squares: f32, top: f32 }

fn load_run(input: u32, run: u32) -> Run {
  # for q in range(quads)
  let raw{{ q }} = x[(input * RUNS + run) * {{ quads }} + {{ q }}];
  let x{{ q }} = raw{{ q }}{{ " * norm_quad(run * %d + %d)" % (quads, q) if norm }};
  # endfor
  let top = largest({% for q in range(1, quads) %}max(abs(x{{ q }}), {% endfor %}abs(x0){{ ")" * (quads - 1) }});
  let squares = {% for q in range(quads) %}dot(raw{{ q }}, raw{{ q }}) + {% endfor %}0;
  return Run(array({% for q in range(quads) %}x{{ q }}, {% endfor %}), squares, top);
}

@compute @workgroup_size(THREADS)
fn main(
  @builtin(workgroup_id) group: vec3u,
  @builtin(num_workgroups) groups: vec3u,
  @builtin(local_invocation_index) thread: u32,
) {
  let input = group.z * groups.x + group.x;
  # set firsts = range(0, width // (4 * quads), threads)
  # for first in firsts
  let run{{ first }} = load_run(input, min(thread + {{ first }}, RUNS - 1));  // all its loads are in flight at once
  # endfor
  var row = vec2f();
  # if norm or form == "f16"
  #   for first in firsts
  if thread + {{ first }} < RUNS { row = joined(row, vec2f(run{{ first }}.squares, run{{ first }}.top)); }
  #   endfor
  measures[thread] = row;
  workgroupBarrier();
  if thread < 16 {
    # for other in range(16, threads, 16)
    row = joined(row, measures[thread + {{ other }}]);
    # endfor
    measures[THREADS + thread] = row;
  }
  workgroupBarrier();
  row = vec2f();
  # for other in range(16)
  row = joined(row, measures[THREADS + {{ other }}]);
  # endfor
  # endif
  let inverse_rms = {{ "inverseSqrt(row.x / %d + %s)" % (width, epsilon) if norm else "1.0" }};

  # for first in firsts
  if thread + {{ first }} < RUNS {
    let run = thread + {{ first }};
    let own = run{{ first }};
    # if form == "int8"
    let place = run * {{ rows }} + input;
    let inverse = 127 / max(own.top, 1e-30);
    #   for q in range(8)
    let whole{{ q }} = round(own.x[{{ q }}] * inverse);
    #   endfor
    #   for half in (0, 4)
    staged[place * 2 + {{ half // 4 }}] = vec4u({% for q in range(half, half + 4) %}pack4xI8(vec4i(whole{{ q }})), {% endfor %});
    #   endfor
    let halves = vec2f(dot(whole0 + whole1 + whole2 + whole3, vec4f(1)), dot(whole4 + whole5 + whole6 + whole7, vec4f(1)));
    // `max` drops a NaN, and the sum of squares brings it back.
    scales[place] = vec4f(1, halves.x + halves.y, halves) * select(own.squares, own.top / 127 * inverse_rms, own.squares >= 0);
    # else
    let inverse = 1 / max(row.y, 1e-30);
    staged[input * RUNS + run] = vec4u({% for q in (0, 1) %}pack2x16float(own.x[{{ q }}].xy * inverse), pack2x16float(own.x[{{ q }}].zw * inverse), {% endfor %});
    if run == 0 { scales[input] = vec4f(row.y * inverse_rms); }
    # endif
  }
  # endfor
}
