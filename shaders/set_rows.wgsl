// Scatters rows: target[b, a, index[b % B, a % A, r]] = source[b, a, r]. A thread moves one element, so any stride,
// offset or width will do. An index that is out of range writes nothing.

# set dtype = target.dtype
# include "destination.wgsl"
var<storage, read> index: array<u32>;

# if source.dtype == "f16" and caps.f16
var<storage, read> source: array<f16>;
fn take(at: u32) -> u32 { return bitcast<u32>(f32(source[at])); }
# else
var<storage, read> source: array<u32>;
fn take(at: u32) -> u32 {
  return widen_{{ source.dtype }}({{ "source[at]" if source.dtype == "f32" else "extractBits(source[at / 2], at % 2 * 16, 16)" }});
}
# endif

// In scalars: with `dot` and `%` on vectors of u32, rows went astray on NVIDIA's driver 580 under wgpu.
# macro locate(view, b, a, r)
{{ view.offset }} + {{ b }} * {{ view.strides[0] }} + {{ a }} * {{ view.strides[1] }} + {{ r }} * {{ view.strides[2] }}
# endmacro

@compute @workgroup_size({{ threads }})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let b = id.y / {{ source.shape[1] }};
  let a = id.y % {{ source.shape[1] }};
  if id.x >= {{ source.shape[3] }} || id.z >= {{ source.shape[2] }} { return; }

  let slot = {{ locate(index, "b %% %d" % index.shape[0], "a %% %d" % index.shape[1], "id.z") }};
  # if index.dtype == "i64"
  let row = select(0xffffffff, index[slot * 2], index[slot * 2 + 1] == 0);
  # else
  let row = index[slot];
  # endif
  if row >= {{ target.shape[2] }} { return; }

  var bits = take({{ locate(source, "b", "a", "id.z") }} + id.x);
  # if saturate and dtype == "f16"
  if (bits & 0x7fffffff) <= 0x7f800000 { bits = (bits & 0x80000000) | min(bits & 0x7fffffff, bitcast<u32>(65504f)); }
  # endif
  put({{ locate(target, "b", "a", "row") }} + id.x, bits);
}
