/** Pictures in exported files. Each one's file is a data: URL. */

import { readHeader } from "../../images/header";
import type { Picture } from "./database";

export function exportPicture({ file, ...picture }: Picture): Promise<object> {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ ...picture, file: reader.result });
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

export function importPicture(value: unknown): Picture | undefined {
  const { id, name, width, height, file }: Record<string, unknown> = Object(value);
  if (typeof id !== "string" || typeof name !== "string" || !isSide(width) || !isSide(height)) return undefined;
  const bytes = bytesOf(String(file));
  const header = bytes && readHeader(bytes);
  return bytes && header && { id, name, width, height, file: new Blob([bytes], { type: header.type }) };
}

function isSide(value: unknown): value is number {
  return Number.isInteger(value) && Number(value) > 0;
}

function bytesOf(url: string): Uint8Array<ArrayBuffer> | undefined {
  try {
    const text = atob(url.slice(url.indexOf(",") + 1));
    return new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
  } catch {
    return undefined;
  }
}
