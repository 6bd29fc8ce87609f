// Gives a row its cell in a ring, or in a cache of blocks; or else shifts its position.

# include "step.wgsl"
var<storage, read> batch: array<Row>;
{{ "var<storage, read> shifts: array<u32>;" if "shifts" in widths }}
var<storage, read_write> y: array<Row>;

@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) group: vec3u) {
  var row = batch[group.z];
  let sequence = row.cell / {{ context }};
  # if "shifts" in widths
  row.position += shifts[sequence];
  # elif ring
  row.cell = sequence * {{ ring }} + row.position % {{ ring }};
  # else
  let within = row.position % {{ ratio }};
  row.cell = select(0xffffffff, sequence * {{ context // ratio }} + row.position / {{ ratio }}, within == {{ ratio - 1 }});
  row.position -= within;
  # endif
  y[group.z] = row;
}
