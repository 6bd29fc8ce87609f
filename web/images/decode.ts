/** From a picture's file to its pixels. An error goes on from the picture's name. */

import { WebggufError } from "../errors";
import { readHeader, type Size } from "./header";

/** As `decode`, for a file that is not yet known to be sound. */
export async function checkAndDecode(file: Uint8Array<ArrayBuffer>, maxPixels: number): Promise<ImageBitmap> {
  const header = readHeader(file);
  if (!header) throw new WebggufError("Error", "is not in a format that can be read, such as JPEG, PNG, WebP or GIF");
  if (header.isCutShort) throw new WebggufError("Error", "is damaged: the file is cut short");
  if (header.size) checkSize(header.size, maxPixels);
  const bitmap = await decode(new Blob([file]));
  checkSize([bitmap.width, bitmap.height], maxPixels);
  return bitmap;
}

/** The first frame, upright. Its colours are the file's own numbers, as Pillow gives them. */
export async function decode(file: Blob): Promise<ImageBitmap> {
  try {
    return await createImageBitmap(file, { colorSpaceConversion: "none" });
  } catch {
    throw new WebggufError("Error", "is damaged, or in a format that this browser cannot read; save it as JPEG or PNG");
  }
}

function checkSize([width, height]: Size, maxPixels: number): void {
  if (width * height <= maxPixels) return;
  throw new WebggufError("Error", `has more than the limit of ${maxPixels.toLocaleString("en")} pixels; scale it down`);
}
