/** Shows pictures as the model is given them: the first frame, on white. A canvas needs no URL, which the page's policy forbids. */

import { decode } from "../../images/decode";
import { button, byId, make } from "../dom";
import type { Picture } from "../store/database";

const THUMBNAIL_PIXELS = 400_000;
const ENLARGED_PIXELS = 1 << 22;

const viewer = byId<HTMLDialogElement>("viewer");
viewer.onclick = () => viewer.close();

/** One at a time, since a decoded photo is large. */
let painting: Promise<unknown> = Promise.resolve();

/** With `remove`, it has a button for that. */
export function pictureItem(picture: Picture, remove?: () => void): HTMLElement {
  const { name } = picture;
  const enlarge = () => {
    byId("viewed").replaceChildren(canvasOf(picture, ENLARGED_PIXELS));
    viewer.showModal();
  };
  const open = button("", enlarge, { className: "picture", title: name, ariaLabel: `Enlarge ${name}` });
  open.append(canvasOf(picture, THUMBNAIL_PIXELS));
  const removal = remove ? [button("×", remove, { className: "remove", ariaLabel: `Remove ${name}` })] : [];
  return make("li", {}, open, ...removal);
}

export function drawn(bitmap: ImageBitmap, scale: number): HTMLCanvasElement {
  return paint(blank(bitmap, scale), bitmap);
}

/** It has its size at once, so nothing moves when it is painted. */
function canvasOf(picture: Picture, mostPixels: number): HTMLCanvasElement {
  const canvas = blank(picture, Math.min(1, Math.sqrt(mostPixels / (picture.width * picture.height))));
  Object.assign(canvas, { role: "img", ariaLabel: picture.name });
  painting = painting
    .then(async () => {
      const bitmap = await decode(picture.file);
      paint(canvas, bitmap);
      bitmap.close();
    })
    .catch(() => canvas.replaceWith(`${picture.name} cannot be shown in this browser`));
  return canvas;
}

function blank({ width, height }: { width: number; height: number }, scale: number): HTMLCanvasElement {
  const side = (length: number) => Math.max(1, Math.round(length * scale));
  return make("canvas", { width: side(width), height: side(height) });
}

function paint(canvas: HTMLCanvasElement, bitmap: ImageBitmap): HTMLCanvasElement {
  const context = canvas.getContext("2d") as CanvasRenderingContext2D;
  Object.assign(context, { fillStyle: "white", imageSmoothingQuality: "high" });
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  return canvas;
}
