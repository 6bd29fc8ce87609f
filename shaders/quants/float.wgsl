# from "floats.wgsl" import widen
# set words = 8 if dtype == "f32" else 4
alias Raw_{{ dtype }} = array<vec4u, {{ words }}>;

# if width % 32 == 0
fn load_{{ dtype }}(planes: vec4u, slice: u32) -> Raw_{{ dtype }} {
  let at = planes.x + slice * {{ words }};
  return array({% for i in range(words) %}matrices[at + {{ i }}], {% endfor %});
}
# else
// Ragged rows start anywhere, so they are gathered by element. What lies past a row's end reads as 0.
fn load_{{ dtype }}(planes: vec4u, slice: u32) -> Raw_{{ dtype }} {
  let row = slice / {{ (width + 31) // 32 }};
  let column = slice % {{ (width + 31) // 32 }} * 32;
  var raw: Raw_{{ dtype }};
  for (var i = 0u; i < min(32, {{ width }} - column); i++) {
    let at = row * {{ width }} + column + i;
    # if dtype == "f32"
    raw[i / 4][i % 4] = word_at(planes.x, at);
    # else
    raw[i / 8][i / 2 % 4] |= extractBits(word_at(planes.x, at / 2), at % 2 * 16, 16) << (i % 2 * 16);
    # endif
  }
  return raw;
}
# endif

fn decode_{{ dtype }}(raw: Raw_{{ dtype }}) -> Slice {
  return Slice(array(
    # for q in range(8)
    #   if dtype == "f32"
    bitcast<vec4f>(raw[{{ q }}]),
    #   else
    {{ widen(dtype, "raw[%d].%s" % (q // 2, "zw" if q % 2 else "xy")) }},
    #   endif
    # endfor
  ), vec2f(1), vec2f(), array<vec4u, 2>(), array<vec4u, 2>(), 0);
}
