/** Resizing as Pillow does it, which is what models were trained on. A canvas has its own filter in each browser. */

/** Four bytes a pixel, of which the last is unused. */
export interface Pixels {
  data: Uint8ClampedArray;
  width: number;
  height: number;
}

const WEIGHT_STEPS = 2 ** 22; // Pillow's fixed point, which decides how ties are rounded

const sinc = (x: number) => (x === 0 ? 1 : Math.sin(Math.PI * x) / (Math.PI * x));

const FILTERS = {
  bilinear: { reach: 1, weight: (x: number) => 1 - x },
  bicubic: { reach: 2, weight: (x: number) => (x < 1 ? (1.5 * x - 2.5) * x * x + 1 : -0.5 * (x - 1) * (x - 2) ** 2) },
  lanczos: { reach: 3, weight: (x: number) => sinc(x) * sinc(x / 3) },
};

export type Resampling = keyof typeof FILTERS;

export function resized(pixels: Pixels, width: number, height: number, resampling: Resampling): Pixels {
  // Each pass rounds, so their order shows. Pillow 13 takes the height first where that shrinks by far more.
  if (width !== pixels.width && pixels.height - height > Math.max(0, 2 * (pixels.width - width))) {
    return resized(resized(pixels, pixels.width, height, resampling), width, height, resampling);
  }
  let { data } = pixels;
  if (width !== pixels.width) data = resample(data, pixels.height, pixels.width, width, 1, resampling);
  if (height !== pixels.height) data = resample(data, 1, pixels.height, height, width, resampling);
  return { data, width, height };
}

/** Along the middle axis of pixels that are shaped `outer` by `from` by `inner`. */
function resample(data: Uint8ClampedArray, outer: number, from: number, to: number, inner: number, kind: Resampling) {
  const result = new Uint8ClampedArray(4 * outer * to * inner);
  const places = Array.from({ length: to }, (_, place) => tapsOf(place, from, to, kind));
  const step = 4 * inner;
  let out = 0;
  for (let line = 0; line < outer; line++) {
    for (const { first, weights } of places) {
      const start = (line * from + first) * step;
      for (let pixel = start; pixel < start + step; pixel += 4, out += 4) {
        let red = 0;
        let green = 0;
        let blue = 0;
        for (let tap = 0, at = pixel; tap < weights.length; tap++, at += step) {
          const weight = weights[tap] as number;
          red += weight * (data[at] as number);
          green += weight * (data[at + 1] as number);
          blue += weight * (data[at + 2] as number);
        }
        result[out] = Math.floor(red + 0.5);
        result[out + 1] = Math.floor(green + 0.5);
        result[out + 2] = Math.floor(blue + 0.5);
      }
    }
  }
  return result;
}

/** When shrinking, the filter widens to take in every pixel. */
function tapsOf(place: number, from: number, to: number, kind: Resampling) {
  const { reach, weight } = FILTERS[kind];
  const width = Math.max(1, from / to);
  const centre = ((place + 0.5) * from) / to;
  const first = Math.max(0, Math.floor(centre - reach * width + 0.5));
  const end = Math.min(from, Math.floor(centre + reach * width + 0.5));
  const weights = Float64Array.from({ length: end - first }, (_, tap) => {
    const distance = Math.abs(first + tap + 0.5 - centre) / width;
    return distance < reach ? weight(distance) : 0;
  });
  const total = weights.reduce((sum, each) => sum + each, 0);
  const fixed = (share: number) => (Math.sign(share) * Math.round(Math.abs(share) * WEIGHT_STEPS)) / WEIGHT_STEPS;
  return { first, weights: weights.map((each) => fixed(each / total)) };
}
