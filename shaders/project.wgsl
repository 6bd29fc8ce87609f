// What the matmul kernels share: operands, the fused norm and epilogue, and the choice of part (see compiler/fuse.py).
// A kernel fills in `product`, which is emitted once for each mix of weight formats among the parts.
// The norm's weights scale x as it is read, and its 1/rms scales the sums, so it needs no pass of its own.

# from "floats.wgsl" import element_of, vector
# include "quants/slice.wgsl"
# include "functions.wgsl"

# if staging
var<storage, read> staged: array<vec4u>;  // see stage_x.wgsl and stage_held.wgsl
var<storage, read> scales: array<{{ "vec2f" if staging == "int16" else "vec4f" }}>;
const INPUT_ROWS = {{ capacity // stack.products if stack and stack.shared_input else capacity }}u;
# else
var<storage, read> x: array<{{ "f32" if width % 32 else "vec4f" }}>;
# endif
# if has_vectors
var<storage, read> vectors: array<vec4u>;
# endif
# if stack and stack.lookup
var<storage, read> {{ stack.lookup }}: array<u32>;
# endif
# set element = "vec4f" if in_quads else "f32"
# if residual
var<storage, read> residual: array<{{ element }}>;
# endif
{{ "var<storage, read> gains: array<%s>;" % element if gains }}
# for part in parts
var<storage, read_write> {{ part.output }}: array<{{ element }}>;
#   for scale in part.tensor_scales
{{ vector("scale_%s_%d" % (part.output, loop.index0), scale.stored) if scale }}
#   endfor
#   for bias in part.biases
{{ vector("bias_%s_%d" % (part.output, loop.index0), bias) if bias }}
#   endfor
# endfor

const WIDTH = {{ width }}u;
const SLICES = (WIDTH + 31) / 32;
const LAST_TOKEN = {{ capacity - 1 }}u;

// A workgroup's share: outputs from `row` on, of a part that has `rows` of them, for the tokens from `token` on.
struct Work { part: u32, planes: array<vec4u, 2>, expert: u32, rows: u32, row: u32, token: u32 }

fn first_slice(work: Work, row: u32) -> u32 { return (work.expert * work.rows + min(row, work.rows - 1)) * SLICES; }

// With a stack of matrices, a "token" is a place in a run of products that share one, and this is its result's row.
fn result_row(token: u32) -> u32 {
  # if not stack or stack.lookup == "ids"
  return token;
  # elif stack.lookup == "tiles"
  return tiles[token];
  # else
  return token % {{ stack.stride }} * {{ stack.products }} + token / {{ stack.stride }};
  # endif
}

fn input_row(token: u32) -> u32 {
  return min(result_row(token), LAST_TOKEN){{ " / %d" % stack.products if stack and stack.shared_input }};
}

# if branch_norm
var<storage, read> stream: array<vec4f>;
var<storage, read_write> summed: array<vec4f>;
{{ vector("branch_norm", branch_norm) }}
var<workgroup> branch_squares: array<f32, {{ threads }}>;
var<private> branch_scale: f32;

fn x_quad(token: u32, quad: u32) -> vec4f { return stream[quad] + x[quad] * branch_scale * branch_norm_quad(quad); }

// Every workgroup measures the branch for itself, and the first keeps the sum for the layers that follow.
fn add_branch(thread: u32, first: bool) {
  var own = 0.0;
  # for start in range(0, width // 4, threads)
  if thread + {{ start }} < WIDTH / 4 { own += dot(x[thread + {{ start }}], x[thread + {{ start }}]); }
  # endfor
  branch_squares[thread] = own;
  workgroupBarrier();
  if thread < 16 { branch_squares[thread] = {% for i in range(0, threads, 16) %}branch_squares[thread + {{ i }}] + {% endfor %}0; }
  workgroupBarrier();
  branch_scale = inverse_rms({% for i in range(16) %}branch_squares[{{ i }}] + {% endfor %}0);
  for (var quad = thread; first && quad < WIDTH / 4; quad += {{ threads }}) { summed[quad] = x_quad(0, quad); }
}
# elif not staging
fn x_quad(token: u32, quad: u32) -> vec4f {
  let row = input_row(token);
  # if width % 32
  let at = row * WIDTH + quad * 4;
  return select(vec4f(), vec4f(x[at], x[at + 1], x[at + 2], x[at + 3]), quad * 4 + vec4u(0, 1, 2, 3) < vec4u(WIDTH));
  # else
  return x[row * (WIDTH / 4) + quad];
  # endif
}
# endif

# if norm
{{ vector("norm", norm) }}
# else
fn norm_quad(quad: u32) -> vec4f { return vec4f(1); }
# endif
fn inverse_rms(squares: f32) -> f32 { return {{ "inverseSqrt(squares / f32(WIDTH) + %s)" % epsilon if epsilon is defined else 1 }}; }

# set per_element = " / 4" if in_quads else ""
// The second is the up matrix's, if a part has one. With `in_quads`, each value is for four rows.
alias Sums = {{ "mat2x4f" if in_quads else "vec2f" }};
struct Addend { residual: {{ element }}, {{ "gain: %s," % element if gains }} {{ "update: Sums" if adapter }} }
# if adapter
#   include "update.wgsl"
# endif

// What a result takes besides its sums. It is apart from `store`, so that a kernel can ask for it early.
// A kernel with spans shares an update out among its threads, and fills that in itself.
fn addend_at(work: Work, token: u32, row: u32) -> Addend {
  var addend: Addend;
  # if residual
  let at = min(token, LAST_TOKEN) * {{ parts[0].output_width }} + {{ parts[0].first }} + min(row, {{ parts[0].rows - 1 }});
  addend.residual = residual[at{{ per_element }}];
  # endif
  # if gains
  addend.gain = gains[(min(token, LAST_TOKEN) * {{ gains }} + ({{ parts[0].first }} + row) % {{ gains }}){{ per_element }}];
  # endif
  # for member in range(parts[0].matrices | length) if adapter and span is not defined
  addend.update[{{ member }}] = sum_of_terms(update_of(work, {{ member }}, token, row));
  # endfor
  return addend;
}

fn store(work: Work, token: u32, row: u32, sums: Sums, addend: Addend) {
  if row >= work.rows || result_row(token) > LAST_TOKEN { return; }
  # for part in parts
  if work.part == {{ loop.index0 }} {
    let at = {{ part.first }} + row;
    var biased = sums;
    # for scale in part.tensor_scales
    #   if scale
    biased[{{ loop.index0 }}] *= scale_{{ part.output }}_{{ loop.index0 }}_at({{ "work.expert + %d" % stack.first if scale.length > 1 else 0 }});
    #   endif
    # endfor
    {{ "biased += addend.update;" if adapter }}
    # for bias in part.biases
    #   if bias
    #     set place = "((work.expert + %d) * %d + at)" % (stack.first, part.rows) if stack else "at"
    biased[{{ loop.index0 }}] += bias_{{ part.output }}_{{ loop.index0 }}_{{ ("quad(%s / 4)" if in_quads else "at(%s)") % place }};
    #   endif
    # endfor
    {{ "biased[1] = %s(1);" % element if function is defined and part.matrices | length == 1 }}
    # if function is not defined
    let result = biased[0]{{ " * addend.gain" if gains }};
    # elif in_quads
    let result = vec4f({% for i in "xyzw" %}combine(biased[0].{{ i }}, biased[1].{{ i }}), {% endfor %});
    # else
    let result = combine(biased[0], biased[1]);
    # endif
    {{ part.output }}[(result_row(token) * {{ part.output_width }} + at){{ per_element }}] = result + addend.residual;
  }
  # endfor
}

{% block shared %}{% endblock %}

# for mix in mixes
#   set formats = mix.formats
fn product_{{ formats | join("_") }}(work: Work, thread: u32, together: u32) {
{% block product scoped %}{% endblock %}
}
# endfor

# set shuffles = lanes is defined and caps.subgroup_min
# set by_rows = span is defined and not stack and capacity > tokens
@compute @workgroup_size({{ threads }})
fn main(
  @builtin(workgroup_id) id: vec3u,
  {{ "@builtin(num_workgroups) groups: vec3u," if by_rows }}
  @builtin(local_invocation_index) thread: u32,
  {{ "@builtin(subgroup_size) together: u32," if shuffles }}
) {
  # if by_rows
  let order = id.z * groups.x + id.x;  // workgroups that read the same weights run together, and meet in the cache
  let group = vec3u(order / groups.z, 0, order % groups.z);
  # else
  let group = id;
  # endif
  # if not stack
  let expert = 0u;
  let token = group.z * {{ tokens }};
  # else
  #   if stack.lookup == "ids"
  let place = group.z * {{ stack.products }} + group.y;
  let token = place;
  #   else
  let place = group.y * {{ stack.stride }};
  let token = place + {{ stack.header }} + group.z * {{ tokens }};
  #   endif
  #   if stack.lookup
  let expert = {{ stack.lookup }}[place] - {{ stack.first }};
  #   else
  let expert = group.y - {{ stack.first }};
  #   endif
  if expert >= {{ stack.experts }} { return; }
  # endif
  {{ "add_branch(thread, group.x == 0);" if branch_norm }}
  var work: Work;
  # for part in parts
  if group.x >= {{ part.start }} {
    let planes = array({{ part.matrices[0].planes_vector }}, {{ part.matrices[-1].planes_vector }});
    work = Work({{ loop.index0 }}, planes, expert, {{ part.rows }}, (group.x - {{ part.start }}) * {{ outputs }}, token);
  }
  # endfor
  # for mix in mixes
  if {% for part in mix.parts %}group.x - {{ part.start }} < {{ part.groups }} || {% endfor %}false {
    product_{{ mix.formats | join("_") }}(work, thread, {{ "together" if shuffles else 1 }});
  }
  # endfor
}
