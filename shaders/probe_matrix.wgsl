// Matrix products and nothing else, for timing. The operands come from memory, so that no compiler can fold them.

var<storage, read_write> result: array<vec4u>;
var<workgroup> kept: array<vec4u, 128>;

@compute @workgroup_size({{ threads }})
fn main(@builtin(local_invocation_index) thread: u32) {
  let a = subgroupMatrixLoad<subgroup_matrix_left<f16, {{ side }}, {{ side }}>, row_major>(&result, 0, {{ side // 8 }}u);
  let b = subgroupMatrixLoad<subgroup_matrix_right<f16, {{ side }}, {{ side }}>, col_major>(&result, 32, {{ side // 8 }}u);
  # for i in range(2)
  var sums{{ i }} = subgroupMatrixLoad<subgroup_matrix_result<f32, {{ side }}, {{ side }}>, row_major>(&result, {{ 64 + 64 * i }}, {{ side // 4 }}u);
  # endfor
  for (var round = 0u; round < {{ steps // 8 }}; round++) {
    # for i in range(8)
    sums{{ i % 2 }} = subgroupMatrixMultiplyAccumulate(a, b, sums{{ i % 2 }});
    # endfor
  }
  # for i in range(2)
  subgroupMatrixStore<row_major>(&kept, {{ 64 * i }}, sums{{ i }}, {{ side // 4 }}u);
  # endfor
  workgroupBarrier();
  if kept[thread % 128].x == 0x12345678 { result[255].x = 1; }
}
