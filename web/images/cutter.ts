/** Decodes and cuts pictures in a worker, as webgguf/images/pillow.py does natively. */

import { WebggufError } from "../errors";
import { checkAndDecode, decode } from "./decode";
import type { Size } from "./header";
import { type Pixels, type Resampling, resized } from "./resize";

const STRIP_PIXELS = 1 << 22; // a phone's browser refuses a canvas of more than four times this

/** These are the tuples of webgguf/images/picture.py. */
type Tile = [sizes: Size[], box: [left: number, top: number, ...Size], rows: number, columns: number];
type Patching = [size: number, merge: number, resampling: Resampling, means: number[], deviations: number[]];

/** An error goes on from the image's name. */
export async function pictureSize(file: Uint8Array<ArrayBuffer>, maxPixels: number): Promise<Size> {
  const bitmap = await checkAndDecode(file, maxPixels);
  const { width, height } = bitmap;
  bitmap.close();
  return [width, height];
}

export class Cutter {
  private readonly resized = new Map<string, Pixels>();

  private constructor(
    private readonly whole: Pixels,
    private readonly patching: Patching,
  ) {}

  static async open(file: Uint8Array<ArrayBuffer>, patching: string): Promise<Cutter> {
    return new Cutter(pixelsOf(await decode(new Blob([file]))), JSON.parse(patching));
  }

  patches(tile: string): Float32Array {
    const [sizes, [left, top], rows, columns]: Tile = JSON.parse(tile);
    const [size, merge, , means, deviations] = this.patching;
    const { data, width } = this.through(sizes);
    const patches = new Float32Array(rows * columns * (merge * size) ** 2 * 3);
    for (let patch = 0, out = 0; out < patches.length; patch++) {
      const [token, own] = [Math.floor(patch / merge ** 2), patch % merge ** 2];
      const x = left + ((token % columns) * merge + (own % merge)) * size;
      const y = top + (Math.floor(token / columns) * merge + Math.floor(own / merge)) * size;
      for (let colour = 0; colour < 3; colour++) {
        const [mean, deviation] = [255 * (means[colour] as number), 255 * (deviations[colour] as number)];
        for (let line = y; line < y + size; line++) {
          const start = 4 * (line * width + x) + colour;
          for (let at = start; at < start + 4 * size; at += 4)
            patches[out++] = ((data[at] as number) - mean) / deviation;
        }
      }
    }
    return patches;
  }

  private through(sizes: Size[]): Pixels {
    const last = sizes.at(-1);
    if (!last) return this.whole;
    const pixels =
      this.resized.get(String(sizes)) ?? resized(this.through(sizes.slice(0, -1)), ...last, this.patching[2]);
    this.resized.set(String(sizes), pixels);
    return pixels;
  }
}

/** On white. */
function pixelsOf(bitmap: ImageBitmap): Pixels {
  const { width, height } = bitmap;
  const data = new Uint8ClampedArray(4 * width * height);
  const lines = Math.min(height, Math.ceil(STRIP_PIXELS / width));
  const canvas = new OffscreenCanvas(width, lines).getContext("2d", { willReadFrequently: true });
  if (!canvas) throw new WebggufError("Error", "this browser cannot read an image's pixels in a worker");
  canvas.fillStyle = "white";
  for (let top = 0; top < height; top += lines) {
    canvas.fillRect(0, 0, width, lines);
    canvas.drawImage(bitmap, 0, -top);
    data.set(canvas.getImageData(0, 0, width, Math.min(lines, height - top)).data, 4 * width * top);
  }
  bitmap.close();
  return { data, width, height };
}
