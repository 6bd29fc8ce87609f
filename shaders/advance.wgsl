// Makes each row's new token its next input. A row that is done stays put, so further steps only repeat its last.

# include "step.wgsl"
var<storage, read> token: array<u32>;
var<storage, read> settings: array<Sampling>;
var<storage, read_write> batch: array<Row>;
var<storage, read_write> history: array<u32>;

@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) group: vec3u) {
  let row = batch[group.z];
  let next = token[group.z];
  if row.done != 0 { return; }
  history[row.cell + 1] = next;
  let ends = {% for id in end_ids %}next == {{ id }} || {% endfor %}false;
  if next == NOT_FINITE || (ends && settings[group.z].stop_at_end != 0) {
    batch[group.z].done = 1;
  } else {
    batch[group.z] = Row(next, row.position + 1, row.cell + 1, 0);
  }
}
