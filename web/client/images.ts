/** Takes the images out of messages. They go to the worker as Blobs, which cross without being copied. */

import { WebggufError } from "../errors";

/** Each image's part gives its place in `blobs`. What is malformed is left for Python to refuse. */
export async function withImagesApart(given: unknown): Promise<{ messages: unknown; blobs: Blob[] }> {
  const blobs: Blob[] = [];

  async function partOf(part: { type?: string; image?: unknown; image_url?: unknown } | null, index: number) {
    if (part?.type !== "image" && part?.type !== "image_url") return part;
    const image = part.image ?? Object(part.image_url).url ?? part.image_url;
    if (typeof image === "string" && /^data:/i.test(image)) return part;
    return { type: part.type, blob: blobs.push(await blobOf(image, `the image in messages[${index}]`)) - 1 };
  }

  async function messageOf(message: { content?: unknown } | null, index: number) {
    if (!Array.isArray(message?.content)) return message;
    return { ...message, content: await Promise.all(message.content.map((part) => partOf(part, index))) };
  }

  return { messages: Array.isArray(given) ? await Promise.all(given.map(messageOf)) : given, blobs };
}

async function blobOf(image: unknown, name: string): Promise<Blob> {
  if (image instanceof Blob) return image;
  if (image instanceof ArrayBuffer || ArrayBuffer.isView(image)) return new Blob([image as BlobPart]);
  const bitmap = await createImageBitmap(image as ImageBitmapSource).catch(() => {
    const kinds = "a Blob, a file's bytes, a data: URL, a canvas or an ImageBitmap";
    throw new WebggufError("Error", `${name} must be ${kinds}; webgguf fetches no images`);
  });
  const canvas = new OffscreenCanvas(bitmap.width, bitmap.height);
  canvas.getContext("2d")?.drawImage(bitmap, 0, 0);
  bitmap.close();
  return canvas.convertToBlob();
}
