/** Makes a message's picture out of a file. An error's message goes on from "it". */

import { checkAndDecode } from "../../images/decode";
import { beginsPicture, readHeader, SIGNATURE_BYTES } from "../../images/header";
import { newId, type Picture } from "../store/database";
import { drawn } from "./view";

// As in webgguf/api/image_sources.py and webgguf/images/picture.py.
const MOST_BYTES = 64 << 20;
const MOST_PIXELS = 128_000_000;
// Each answer hashes all of a chat's pictures, and an export holds them. So a larger file is kept as a JPEG.
const KEPT_WHOLE = { bytes: 2e6, pixels: 1 << 24 };
const SCALED = { pixels: 1 << 22, quality: 0.92 }; // as much as a tower reads unless it is asked for more

/** By its name's type, so that a damaged one is refused as a picture, or else by its bytes. SVG is text. */
export async function isPicture(file: File): Promise<boolean> {
  if (!["", "application/octet-stream"].includes(file.type)) return /^image\/(?!svg)/.test(file.type);
  const start = file.slice(0, SIGNATURE_BYTES).arrayBuffer();
  return start.then((bytes) => beginsPicture(new Uint8Array(bytes))).catch(() => false);
}

export async function readPicture(file: File): Promise<Picture> {
  if (file.size > MOST_BYTES) throw new Error(`is over the limit of ${MOST_BYTES >> 20} MiB`);
  const bytes = new Uint8Array(await file.arrayBuffer().catch(unreadable));
  if (bytes.length === 0) throw new Error("is empty");
  const bitmap = await checkAndDecode(bytes, MOST_PIXELS);
  const { width, height } = bitmap;
  const named = { id: `${Date.now()}-${newId()}`, name: file.name };
  try {
    if (bytes.length <= KEPT_WHOLE.bytes && width * height <= KEPT_WHOLE.pixels) {
      return { ...named, width, height, file: new Blob([bytes], { type: readHeader(bytes)?.type }) };
    }
    const canvas = drawn(bitmap, Math.min(1, Math.sqrt(SCALED.pixels / (width * height))));
    const scaled = await new Promise<Blob | null>((resolve) => canvas.toBlob(resolve, "image/jpeg", SCALED.quality));
    if (!scaled) throw new Error("is too long or too wide for this browser; crop it");
    return { ...named, width: canvas.width, height: canvas.height, file: scaled };
  } finally {
    bitmap.close();
  }
}

function unreadable(): never {
  throw new Error("cannot be read. It may have been moved");
}
