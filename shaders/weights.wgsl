// Gives each of a node's small weights its NAME_at and NAME_quad.

# from "floats.wgsl" import vector
# if stored
var<storage, read> vectors: array<vec4u>;
# endif
# for name, where in stored.items() if where.dtype != "i32"
{{ vector(name, where) }}
# endfor
