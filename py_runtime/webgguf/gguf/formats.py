"""The one table of element types: how each is stored in a file, and how it is reordered on a device."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate


@dataclass(frozen=True)
class Format:
    """A block of `block` elements is stored as `fields`, each a name and a size in bytes.

    On a device each field of a matrix becomes one run, a *plane*, so that loads are wide and aligned.
    """

    name: str
    ggml_id: int
    block: int
    fields: tuple[tuple[str, int], ...]
    span: int = 32  # elements that a decoder gives one scale
    grid: str = ""  # the format whose table of points its quants index, if they do

    @cached_property
    def block_bytes(self) -> int:
        return sum(size for _, size in self.fields)

    @property
    def field_starts(self) -> list[int]:
        return list(accumulate((size for _, size in self.fields[:-1]), initial=0))

    def bytes_for(self, elements: int) -> int:
        return elements // self.block * self.block_bytes


F32 = Format("f32", 0, 1, (("values", 4),))
F16 = Format("f16", 1, 1, (("values", 2),))
BF16 = Format("bf16", 30, 1, (("values", 2),))
I32 = Format("i32", 26, 1, (("values", 4),))
I64 = Format("i64", 27, 1, (("values", 8),))

FLOATS = (F32, F16, BF16)
WEIGHT_FORMATS = (
    *FLOATS,
    Format("q4_0", 2, 32, (("scale", 2), ("quants", 16))),
    Format("q4_1", 3, 32, (("scale_min", 4), ("quants", 16))),
    Format("q5_0", 6, 32, (("scale", 2), ("high", 4), ("quants", 16))),
    Format("q5_1", 7, 32, (("scale_min", 4), ("high", 4), ("quants", 16))),
    Format("q8_0", 8, 32, (("scale", 2), ("quants", 32))),
    Format("q2_k", 10, 256, (("subscales", 16), ("quants", 64), ("scale_min", 4)), span=16),
    Format("q3_k", 11, 256, (("high", 32), ("low", 64), ("subscales", 12), ("scale", 2)), span=16),
    Format("q4_k", 12, 256, (("scale_min", 4), ("subscales", 12), ("quants", 128))),
    Format("q5_k", 13, 256, (("scale_min", 4), ("subscales", 12), ("high", 32), ("low", 128))),
    Format("q6_k", 14, 256, (("low", 128), ("high", 64), ("subscales", 16), ("scale", 2)), span=16),
    Format("iq4_nl", 20, 32, (("scale", 2), ("quants", 16))),
    Format("iq4_xs", 23, 256, (("scale_high", 4), ("subscales", 4), ("quants", 128))),
    Format("mxfp4", 39, 32, (("exponent", 1), ("quants", 16))),
    Format("nvfp4", 40, 64, (("fp8_scales", 4), ("quants", 32)), span=16),
    Format("iq3_s", 21, 256, (("scale", 2), ("quants", 64), ("high", 8), ("signs_subscales", 36)), grid="iq3_s"),
    Format("iq3_xxs", 18, 256, (("scale", 2), ("quants", 64), ("signs", 32)), grid="iq3_xxs"),
    Format("iq2_s", 22, 256, (("scale", 2), ("quants", 32), ("signs", 32), ("high_subscales", 16)), 16, "iq2_s"),
    Format("iq2_xs", 17, 256, (("scale", 2), ("quants", 64), ("subscales", 8)), span=16, grid="iq2_xs"),
    Format("iq2_xxs", 16, 256, (("scale", 2), ("quants", 64)), grid="iq2_xxs"),
    Format("iq1_s", 19, 256, (("scale", 2), ("quants", 32), ("high", 16)), grid="iq1_s"),
    Format("iq1_m", 29, 256, (("quants", 32), ("high", 16), ("scale_nibbles", 8)), span=16, grid="iq1_s"),
    Format("tq1_0", 34, 256, (("quants", 48), ("last", 4), ("scale", 2))),
    Format("tq2_0", 35, 256, (("quants", 64), ("scale", 2))),
    Format("q1_0", 41, 128, (("scale", 2), ("quants", 16))),
    Format("q2_0", 42, 64, (("scale", 2), ("quants", 16))),
)
FORMATS = {form.name: form for form in (*WEIGHT_FORMATS, I32, I64)}
