// Which tokens a row attends to, and where the cache has them.

fn oldest(position: u32) -> u32 { return {{ "position - min(position, %d)" % (window - 1) if window else "0" }}; }

fn cell_at(row: Row, position: u32) -> u32 {
  return row.cell - row.position{{ " %% %d" % ring if ring }} + position{{ " %% %d" % ring if ring }};
}

# if sees_ahead is defined
var<storage, read> ahead: array<u32>;
# endif
fn first_seen(row: Row, index: u32) -> u32 { return oldest(row.position{{ " - ahead[index]" if sees_ahead is defined }}); }

// A row's keys are numbered from 0 to this: its window, and then the entries that were chosen for it.
fn last_key(row: Row, index: u32) -> u32 {
  return row.position - first_seen(row, index){{ " + chosen[index * %d]" % listed if listed }};
}
# if listed
var<storage, read> chosen: array<u32>;
# endif
