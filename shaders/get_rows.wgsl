// Looks up one row of a matrix for each token. A thread decodes one slice. A shard skips the rows of other shards.

# set dtypes, shares_grids = [table.dtype], false
# include "quants/slice.wgsl"
var<storage, read> index: array<i32>;
var<storage, read_write> y: array<f32>;

const WIDTH = {{ width }}u;
const SLICES = (WIDTH + 31) / 32;

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let row = u32(index[{{ index.offset }} + id.z * {{ index.strides[0] }}]){{ " %% %d" % period if period }} - {{ first }};
  if id.x >= SLICES || row >= {{ rows }} { return; }
  let planes = {{ table.planes_vector }};
  let w = decode_{{ table.dtype }}(load_{{ table.dtype }}(planes, row * SLICES + id.x));
  # for i in range(32)
  if {{ "id.x * 32 + %d < WIDTH" % i if width % 32 else "true" }} {
    y[id.z * WIDTH + id.x * 32 + {{ i }}] = w.scale[{{ i // 16 }}] * w.quads[{{ i // 4 }}][{{ i % 4 }}] + w.minimum[{{ i // 16 }}];
  }
  # endfor
}
