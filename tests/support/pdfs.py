"""Draws small PDFs, by the standard (ISO 32000-1)."""

from collections.abc import Sequence
from hashlib import md5

SCAN = None  # a page that is one picture
_LATIN = b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>"
# It is not embedded and has no ToUnicode, so only Adobe's character maps tell what its codes mean.
_JAPANESE = (
    b"<</Type/Font/Subtype/Type0/BaseFont/HeiseiMin-W3/Encoding/90ms-RKSJ-H/DescendantFonts[<</Type/Font"
    b"/Subtype/CIDFontType0/BaseFont/HeiseiMin-W3/CIDSystemInfo<</Registry(Adobe)/Ordering(Japan1)/Supplement 2>>"
    b"/FontDescriptor<</Type/FontDescriptor/FontName/HeiseiMin-W3/Flags 6>>>>]>>"
)
_PADDING = bytes.fromhex("28BF4E5E4E758A4164004E56FFFA01082E2E00B6D0683E802F0CA9FE6453697A")


def draw_pdf(pages: Sequence[str | None], password: str | None = None) -> bytes:
    """With an empty `password` the file is encrypted but opens, as one that only forbids printing does."""
    user = ((password or "").encode() + _PADDING)[:32]
    owner = _rc4(md5((b"owner" + _PADDING)[:32]).digest()[:5], user)
    key = md5(user + owner + (-8).to_bytes(4, "little", signed=True) + b"id").digest()[:5]
    kids = b" ".join(b"%d 0 R" % (5 + 2 * index) for index in range(len(pages)))
    objects = [b"<</Type/Catalog/Pages 2 0 R>>", b"<</Type/Pages/Count %d/Kids[%b]>>" % (len(pages), kids)]
    objects += [_LATIN, _JAPANESE]
    for text in pages:
        number, content = len(objects) + 2, _content(text)
        if password is not None:
            content = _rc4(md5(key + number.to_bytes(5, "little")).digest()[:10], content)
        objects += [
            b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Resources<</Font<</L 3 0 R/J 4 0 R>>>>"
            b"/Contents %d 0 R>>" % number,
            b"<</Length %d>>\nstream\n%b\nendstream" % (len(content), content),
        ]
    trailer = f"/Size {len(objects) + 1}/Root 1 0 R/ID[(id)(id)]"
    if password is not None:
        trailer += f"/Encrypt<</Filter/Standard/V 1/R 2/P -8/O<{owner.hex()}>/U<{_rc4(key, _PADDING).hex()}>>>"

    body, table = bytearray(b"%PDF-1.4\n"), f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, value in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += b"%d 0 obj\n%b\nendobj\n" % (number, value)
    return bytes(body) + f"{table}trailer\n<<{trailer}>>\nstartxref\n{len(body)}\n%%EOF\n".encode()


def _content(text: str | None) -> bytes:
    if text is SCAN:
        return b"612 0 0 792 0 0 cm BI /W 2/H 2/BPC 8/CS/G/F/AHx ID 00FFFF00> EI"
    font, encoding = ("L", "cp1252") if text.isascii() else ("J", "shift_jis")
    lines = "".join(f"<{line.encode(encoding).hex()}> Tj T* " for line in text.splitlines())
    return f"BT /{font} 9 Tf 12 TL 40 750 Td {lines}ET".encode()


def _rc4(key: bytes, data: bytes) -> bytes:
    state, j = list(range(256)), 0
    for i in range(256):
        j = (j + state[i] + key[i % len(key)]) % 256
        state[i], state[j] = state[j], state[i]
    out, j = bytearray(), 0
    for count, byte in enumerate(data, 1):
        i = count % 256
        j = (j + state[i]) % 256
        state[i], state[j] = state[j], state[i]
        out.append(byte ^ state[(state[i] + state[j]) % 256])
    return bytes(out)
