/** What a picture's file says of itself. A browser tells a size only by decoding, which is too late for a pixel bomb. */

export type Size = [width: number, height: number];

export interface Header {
  type: string;
  /** Before any rotation. */
  size?: Size;
  /** Some browsers would show the part that is there. */
  isCutShort?: boolean;
}

interface Format {
  type: string;
  start: RegExp;
  read(file: DataView): Omit<Header, "type">;
}

export const SIGNATURE_BYTES = 18;

const FORMATS: Format[] = [
  { type: "image/jpeg", start: /^\xff\xd8\xff/, read: jpeg },
  { type: "image/png", start: /^\x89PNG\r\n/, read: png },
  { type: "image/webp", start: /^RIFF.{4}WEBP/s, read: webp },
  {
    type: "image/gif",
    start: /^GIF8[79]a/,
    read: (file) => ({ size: [file.getUint16(6, true), file.getUint16(8, true)] }),
  },
  { type: "image/bmp", start: /^BM.{13}\0\0\0/s, read: bmp },
  { type: "image/avif", start: /^\0.{3}ftypavi[fs]/s, read: heif },
  { type: "image/heic", start: /^\0.{3}ftyp(hei[cx]|mif1)/s, read: heif },
  { type: "image/tiff", start: /^(II\*\0|MM\0\*)/, read: () => ({}) },
];

export function beginsPicture(start: Uint8Array): boolean {
  return formatOf(start) !== undefined;
}

export function readHeader(bytes: Uint8Array): Header | undefined {
  const format = formatOf(bytes);
  if (!format) return undefined;
  try {
    return { type: format.type, ...format.read(new DataView(bytes.buffer, bytes.byteOffset, bytes.length)) };
  } catch (error) {
    if (!(error instanceof RangeError)) throw error;
    return { type: format.type, isCutShort: true };
  }
}

function formatOf(bytes: Uint8Array): Format | undefined {
  const text = String.fromCharCode(...bytes.subarray(0, SIGNATURE_BYTES));
  return FORMATS.find(({ start }) => start.test(text));
}

/** Each of these reads on to the file's end mark, and so throws a RangeError if there is none. */
function jpeg(file: DataView) {
  const [scan, end, notFrames] = [0xda, 0xffd9, [0xc4, 0xc8, 0xcc]];
  let size: Size | undefined;
  let at = 2;
  while (file.getUint16(at) !== 0xff00 + scan) {
    const marker = file.getUint8(at + 1);
    if (file.getUint8(at) !== 0xff || marker === 0xff || marker === 0) {
      at++; // padding
      continue;
    }
    if (marker >> 4 === 0xc && !notFrames.includes(marker)) size = [file.getUint16(at + 7), file.getUint16(at + 5)];
    at += 2 + file.getUint16(at + 2);
  }
  while (file.getUint16(at) !== end) at++;
  return { size };
}

function png(file: DataView) {
  for (let at = 8; tagAt(file, at + 4) !== "IEND"; ) at += 12 + file.getUint32(at);
  return { size: [file.getUint32(16), file.getUint32(20)] as Size };
}

function webp(file: DataView) {
  const bits = (at: number, skip: number, count: number) => (file.getUint32(at, true) >>> skip) & (2 ** count - 1);
  const sizes: Record<string, () => Size> = {
    "VP8 ": () => [bits(26, 0, 14), bits(26, 16, 14)],
    VP8L: () => [bits(21, 0, 14) + 1, bits(21, 14, 14) + 1],
    VP8X: () => [bits(24, 0, 24) + 1, bits(26, 8, 24) + 1],
  };
  return { size: sizes[tagAt(file, 12)]?.(), isCutShort: file.byteLength < 8 + file.getUint32(4, true) };
}

function bmp(file: DataView): { size: Size } {
  if (file.getUint32(14, true) === 12) return { size: [file.getUint16(18, true), file.getUint16(20, true)] }; // OS/2's
  return { size: [file.getInt32(18, true), Math.abs(file.getInt32(22, true))] };
}

/** The largest of the file's images, which include its thumbnail and its tiles. */
function heif(file: DataView) {
  const containers: Record<string, number> = { meta: 12, iprp: 8, ipco: 8 }; // where the first box within begins
  let size: Size = [0, 0];
  for (let at = 0; at + 20 <= file.byteLength && tagAt(file, at + 4) !== "mdat"; ) {
    const [tag, width, height] = [tagAt(file, at + 4), file.getUint32(at + 12), file.getUint32(at + 16)];
    if (tag === "ispe" && width * height > size[0] * size[1]) size = [width, height];
    at += containers[tag] ?? Math.max(8, file.getUint32(at));
  }
  return { size };
}

function tagAt(file: DataView, at: number): string {
  return String.fromCharCode(...[0, 1, 2, 3].map((offset) => file.getUint8(at + offset)));
}
