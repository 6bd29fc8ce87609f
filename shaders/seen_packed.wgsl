// Which rows a row attends to, when the batch is whole texts end to end. Its keys are rows of the batch, as its queries are.

var<storage, read> bounds: array<vec2u>;

fn first_row_seen(row: u32) -> u32 {
  let first = bounds[min(row, {{ capacity - 1 }})].x;
  return {{ "max(first, row - min(row, %d))" % (window - 1) if window else "first" }};
}

fn last_row_seen(row: u32) -> u32 {
  let last = bounds[min(row, {{ capacity - 1 }})].y - 1;
  return {{ "min(last, row + %d)" % (0 if causal else window - 1) if causal or window else "last" }};
}
