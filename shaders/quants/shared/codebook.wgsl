// IQ4 and FP4: nibbles are indices into 16 signed values. A tree of bitwise choices looks up 16 at once, as bytes
// that are offset by 128.

fn choose(mask: vec4u, clear: vec4u, marked: vec4u) -> vec4u { return (clear & ~mask) | (marked & mask); }

# macro tree(values, bit)
#   if values | length == 1
vec4u({{ (values[0] + 128) * 0x01010101 }}u)
#   else
choose(bit{{ bit }}, {{ tree(values[:2 ** bit], bit - 1) | trim }}, {{ tree(values[2 ** bit:], bit - 1) | trim }})
#   endif
# endmacro

# set books = {"iq4": (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113),
                "fp4": (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)}
# for name, values in books.items()
fn {{ name }}_values(quants: vec4u, shift: u32) -> vec4u {
  # for bit in range(4)
  let bit{{ bit }} = bit_fields(quants, shift + {{ bit }}, 1) * 0xff;
  # endfor
  return {{ tree(values, 3) | trim }};
}
# endfor
