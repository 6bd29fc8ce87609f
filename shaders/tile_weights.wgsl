// Macros that bring a tile's weights in: `depth` slices of each of its rows a step, decoded once for all its tokens,
// with the next step's loads in flight. With two matrices, the rows are half from each. The kernel defines
// `stage_weights(slice, row, layer)`, where `layer` counts the slices of a step.

# set pair = 2 if depth > 1 else 1

# macro each_load(formats)
#   set count = outputs * formats | length * depth
#   for first in range(0, count, threads)
#     set i = loop.index0
#     for format in formats | unique
#       set own = " && (row%d < %d) == %s" % (i, outputs, "true" if loop.first else "false") if loop.length > 1 else ""
  if {{ "thread < %d" % (count - first) if count - first < threads else "true" }}{{ own }} { {{ caller(i, format) }} }
#     endfor
#   endfor
# endmacro

// Neighbours take two slices of one row, which fills a memory sector and spreads their stores over the banks.
# macro start_weights(formats)
#   set rows = outputs * formats | length
#   for first in range(0, rows * depth, threads)
#     set i = loop.index0
  let row{{ i }} = (thread + {{ first }}) / {{ pair }} % {{ rows }};
  let layer{{ i }} = (thread + {{ first }}) / {{ pair * rows }} * {{ pair }} % {{ depth }} + thread % {{ pair }};
  let planes{{ i }} = select(work.planes[0], work.planes[1], row{{ i }} >= {{ outputs }});
  let start{{ i }} = first_slice(work, work.row + row{{ i }} % {{ outputs }});
#     for format in formats | unique
  var {{ format }}_{{ i }}: Raw_{{ format }};
#     endfor
#   endfor
{{ load_weights(formats, "0") }}
# endmacro

# macro load_weights(formats, slice)
#   call(i, format) each_load(formats)
    {{ format }}_{{ i }} = load_{{ format }}(planes{{ i }}, start{{ i }} + min({{ slice }} + layer{{ i }}, SLICES - 1));
#   endcall
# endmacro

// Stages the step that starts at `slice`, and asks for the next.
# macro step_weights(formats)
#   call(i, format) each_load(formats)
    stage_weights(decode_{{ format }}({{ format }}_{{ i }}), row{{ i }}, layer{{ i }});
    {{ format }}_{{ i }} = load_{{ format }}(planes{{ i }}, start{{ i }} + min(slice + {{ depth }} + layer{{ i }}, SLICES - 1));
#   endcall
# endmacro
