// Copies or clears one sequence's share of a buffer: a run of RUN pairs of bytes for each head. Threads stride over a
// run a word at a time. A run of Q8_0 blocks may begin or end inside a word, whose other half is kept.

# include "step.wgsl"
var<storage, read> batch: array<Row>;
{{ "var<storage, read> source: array<u32>;" if not cleared }}
var<storage, read_write> destination: array<u32>;

const RUN = {{ run }}u;

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
  let start = (id.y * {{ sequences }} + batch[0].cell / {{ context }}) * RUN;
  for (var at = start / 2 + id.x; 2 * at < start + RUN; at += groups.x * {{ threads }}) {
    var word = {{ "0u" if cleared else "source[at]" }};
    # if run % 2
    let kept = select(0, 0xffffu, 2 * at < start) | select(0, 0xffff0000u, 2 * at + 1 == start + RUN);
    word = (word & ~kept) | (destination[at] & kept);
    # endif
    destination[at] = word;
  }
}
