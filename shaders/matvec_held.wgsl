// A few tokens times a quantised matrix. A thread owns one slice of the columns, and holds each token's activations for
// it in registers while its team's `rows` go by, a `batch` at a time and with the next batch's loads in flight. So a weight
// meets no shared memory and no barrier. A team has COLUMNS threads, and a wider matrix takes several passes.
// The workgroup rounds the activations itself, unless stage_held.wgsl has.
// With an adapter, several neighbours share each result's terms.
// Where there is room, it copies its formats' grids to shared memory while the first weights are on their way.

# extends "project.wgsl"

# block shared
# include "held.wgsl"
const THREADS = {{ threads }}u;
const COLUMNS = {{ columns }}u;
const SPAN = {{ span }}u;  // neighbours that add up their sums by shuffles
// What each span has summed so far: for each row, matrix and token; and of each token's squares.
var<workgroup> partial: array<f32, {{ outputs * mixes[0].formats | length * tokens }} * COLUMNS / SPAN>;
var<workgroup> squares: array<f32, {{ tokens }} * THREADS / SPAN>;
# if not staging
var<workgroup> passing: array<vec4u, {{ tokens }} * 5 * COLUMNS>;  // a slice's four quarters, and its scale
# endif

// A slice of activations, by halves. `sums` are those of the integers.
struct Held { high: array<vec4u, 2>, low: array<vec4u, 2>, scale: f32, sums: vec2f }

fn dot16(a: vec4u, b: vec4u) -> i32 {
  return dot4I8Packed(a.x, b.x) + dot4I8Packed(a.y, b.y) + dot4I8Packed(a.z, b.z) + dot4I8Packed(a.w, b.w);
}

fn whole_dots(codes: array<vec4u, 2>, high: array<vec4u, 2>, low: array<vec4u, 2>) -> vec2i {
  return 256 * vec2i(dot16(codes[0], high[0]), dot16(codes[1], high[1])) + vec2i(dot16(codes[0], low[0]), dot16(codes[1], low[1]));
}

fn held(a: vec4u, b: vec4u, c: vec4u, d: vec4u, scale: f32) -> Held {
  let high = array(vec4u(a.xy, b.xy), vec4u(c.xy, d.xy));
  let low = array(vec4u(a.zw, b.zw), vec4u(c.zw, d.zw));
  return Held(high, low, scale, vec2f(whole_dots(array(vec4u(0x01010101), vec4u(0x01010101)), high, low)));
}

fn dot_by_halves(w: Slice, x: Held) -> f32 {
  return x.scale * (dot(vec2f(whole_dots(w.codes, x.high, x.low)), w.scale) + dot(x.sums, w.minimum - w.zero * w.scale));
}

fn dot_whole(w: Slice, x: Held) -> f32 {
  let high = dot16(w.codes[0], x.high[0]) + dot16(w.codes[1], x.high[1]);
  let sum = 256 * high + dot16(w.codes[0], x.low[0]) + dot16(w.codes[1], x.low[1]);
  return x.scale * (f32(sum) * w.scale.x + (x.sums.x + x.sums.y) * (w.minimum.x - w.zero * w.scale.x));
}

fn total(sum: u32) -> f32 {
  return {% for i in range(columns // span) %}{{ " + " if i }}partial[sum * (COLUMNS / SPAN) + {{ i }}]{% endfor %};
}
# endblock

// Adds each of NAME0, NAME1, ... over a span, and gives the caller each total with its number. At each step two threads
// swap half of what they have, so it takes about one shuffle for each value, and not one for each value and step.
# macro over_span(name, count)
#   for distance in (1, 2, 4, 8, 16) if distance < span
#     set odd = "(thread & %d) != 0" % distance
#     for i in range(0, count, 2 * distance)
#       set a, b = name ~ i, name ~ (i + distance)
#       if distance < count
      {{ a }} = select({{ a }}, {{ b }}, {{ odd }}) + subgroupShuffleXor(select({{ b }}, {{ a }}, {{ odd }}), {{ distance }}u);
#       else
      {{ a }} += subgroupShuffleXor({{ a }}, {{ distance }}u);
#       endif
#     endfor
#   endfor
#   for i in range(0, count, span)
      if thread % SPAN < {{ count }} { {{ caller(name ~ i, "(%d + thread %% SPAN)" % i) }} }
#   endfor
# endmacro

# block product
# set slices, matrices = width // 32, formats | length
# set rows, loads = outputs * columns // threads, batch * matrices
# set results = outputs * tokens
# set sharers = (16, 8, 4, 2) | select("le", span) | select("le", threads // results) | first | default(1) if adapter else 1
# set early_terms = range(0, [adapter.rank, 16, 4 * sharers] | min, sharers) if adapter and sharers > 1 else ()
# set quarters = () if staging else range(0, 4 * columns, threads)
  let column = thread % COLUMNS;
  let first_row = thread / COLUMNS * {{ rows }};

  # macro fetch_x(declare, first)
  #   for t in range(tokens)
  #     for i in quarters
  #       set quad = "2 * min(%s * 4 + thread + %d, SLICES * 4 - 1)" % (first, i)
    {{ declare }}raw{{ t }}_{{ i }} = mat2x4f(x_quad(work.token + {{ t }}, {{ quad }}), x_quad(work.token + {{ t }}, {{ quad }} + 1));
  #       if t == 0
    {{ declare }}norm{{ i }} = mat2x4f(norm_quad({{ quad }}), norm_quad({{ quad }} + 1));
  #       endif
  #     endfor
  #     if staging
  #       set row, slice = "input_row(work.token + %d)" % t, "min(%s + column, SLICES - 1)" % first
    {{ declare }}quarters{{ t }} = array({% for i in range(4) %}staged[({{ row }} * 4 + {{ i }}) * SLICES + {{ slice }}], {% endfor %});
    {{ declare }}scale{{ t }} = scales[{{ row }} * SLICES + {{ slice }}];
  #     endif
  #   endfor
  # endmacro
  # macro fetch_weights(declare, row, slice)
  #   for i in range(loads)
    {{ declare }}next{{ i }} = load_{{ formats[i % matrices] }}(
      work.planes[{{ i % matrices }}], first_slice(work, work.row + first_row + {{ row }} + {{ i // matrices }}) + min({{ slice }}, SLICES - 1));
  #   endfor
  # endmacro
  # macro each_point()
  #   for name, grid in grids.items() if shares_grids and formats | select("in", grid.formats) | list
  #     for i in range(0, grid.points, threads)
  {{ caller(name, name ~ "_" ~ i, "thread + %d" % i, grid.points) }}
  #     endfor
  #   endfor
  # endmacro
  {% call(grid, name, i, count) each_point() %}let {{ name }} = stored_{{ grid }}(({{ i }}) % {{ count }});{% endcall %}
  {{ fetch_x("var ", "0") }}  // first, so that it is rounded while the weights are on their way
  {{ fetch_weights("var ", "0", "column") }}
  let sharer = thread % {{ sharers }};
  # for i in range(0, results, threads)
  let result{{ i }} = thread / {{ sharers }} + {{ i }};
  var addend{{ i }} = addend_at(work, work.token + result{{ i }} / {{ outputs }}, work.row + result{{ i }} % {{ outputs }});
  #   for member in range(matrices) if adapter
  let update{{ i }}_{{ member }} = update_of(work, {{ member }}, work.token + result{{ i }} / {{ outputs }}, work.row + result{{ i }} % {{ outputs }});
  {% for j in early_terms %}let term{{ member }}_{{ j }} = term_at(update0_{{ member }}, sharer + {{ j }}); {% endfor %}
  #   endfor
  # endfor
  {% for t in range(tokens) %}var squares{{ t }} = 0.0; {% endfor %}
  {% call(grid, name, i, count) each_point() %}if {{ i }} < {{ count }} { shared_{{ grid }}[{{ i }}] = {{ name }}; }{% endcall %}
  {{ "workgroupBarrier();" if shares_grids and staging }}

  {{ "for (var first = 0u; first < SLICES; first += COLUMNS) {" if slices > columns else "{ const first = 0u;" }}
    let inside = {{ "first + column < SLICES" if slices % columns else "true" }};
    # if staging
    #   for t in range(tokens)
    let x{{ t }} = held({% for i in range(4) %}quarters{{ t }}[{{ i }}], {% endfor %}scale{{ t }}.x);
    if inside && thread < COLUMNS { squares{{ t }} += scale{{ t }}.y; }
    #   endfor
    # else
    {{ "workgroupBarrier();" if slices > columns }}
    #   for t in range(tokens)
    #     for i in quarters
    {
      let quarter = thread + {{ i }};
      let raw = raw{{ t }}_{{ i }};
      let own = rounded(raw[0] * norm{{ i }}[0], raw[1] * norm{{ i }}[1]);
      if {{ "quarter < 4 * min(COLUMNS, SLICES - first)" if slices % columns or 4 * columns % threads else "true" }} {
        squares{{ t }} += dot(raw[0], raw[0]) + dot(raw[1], raw[1]);
        passing[{{ t }} * 5 * COLUMNS + quarter + quarter / 4] = own.bytes;
        passing[{{ t }} * 5 * COLUMNS + quarter / 4 * 5 + 4].x = bitcast<u32>(own.scale);
      }
    }
    #     endfor
    #   endfor
    workgroupBarrier();
    #   for t in range(tokens)
    let at{{ t }} = ({{ t }} * COLUMNS + column) * 5;
    let x{{ t }} = held({% for i in range(4) %}passing[at{{ t }} + {{ i }}], {% endfor %}bitcast<f32>(passing[at{{ t }} + 4].x));
    #   endfor
    # endif

    {{ "for (var row = 0u; row < %d; row += %d) {" % (rows, batch) if rows > batch else "{ const row = 0u;" }}
      # for i in range(loads)
      let raw{{ i }} = next{{ i }};
      # endfor
      # if rows > batch or slices > columns
      let last = row + {{ batch }} == {{ rows }};
      if !last || first + COLUMNS < SLICES {
        {{ fetch_weights("", "(row + %d) %% %d" % (batch, rows), "first + column + select(0, COLUMNS, last)") }}
      }
      # endif
      # for i in range(loads)
      #   set format = formats[i % matrices]
      let w{{ i }} = decode_{{ format }}(raw{{ i }});
      #   for t in range(tokens)
      var sum{{ i * tokens + t }} = select(0, dot_{{ "by_halves" if format in halved else "whole" }}(w{{ i }}, x{{ t }}), inside);
      #   endfor
      # endfor
      # call(sum, number) over_span("sum", loads * tokens)
        let at = ((first_row + row) * {{ matrices * tokens }} + {{ number }}) * (COLUMNS / SPAN) + column / SPAN;
        if first == 0 { partial[at] = {{ sum }}; } else { partial[at] += {{ sum }}; }
      # endcall
    }
    # if slices > columns
    if first + COLUMNS < SLICES { {{ fetch_x("", "(first + COLUMNS)") }} }
    # endif
  }

  # if epsilon is defined
  #   call(sum, number) over_span("squares", tokens)
    squares[{{ number }} * (THREADS / SPAN) + thread / SPAN] = {{ sum }};
  #   endcall
  # endif
  workgroupBarrier();
  # for i in range(0, results, threads)
  #   for member in range(matrices) if adapter
  {
    let update = update{{ i }}_{{ member }};
    var sum = {% for j in early_terms %}value_of(term{{ member }}_{{ j }}, update, sharer + {{ j }}) + {% endfor %}0.0;
    {{ "sum += sum_of_some(update, sharer + %d, %d);" % (early_terms | length * sharers, sharers) if early_terms | length * sharers < adapter.rank }}
    {% for distance in (1, 2, 4, 8) if distance < sharers %}sum += subgroupShuffleXor(sum, {{ distance }}u); {% endfor %}
    addend{{ i }}.update[{{ member }}] = sum;
  }
  #   endfor
  if result{{ i }} < {{ results }} && sharer == 0 {
    let t = result{{ i }} / {{ outputs }};
    let row = result{{ i }} % {{ outputs }};
    let at = row * {{ matrices * tokens }} + t;
    let norm = inverse_rms({% for j in range(threads // span) %}{{ " + " if j }}squares[t * (THREADS / SPAN) + {{ j }}]{% endfor %});
    store(work, work.token + t, work.row + row, vec2f(total(at), total(at + {{ (matrices - 1) * tokens }})) * norm, addend{{ i }});
  }
  # endfor
# endblock
