/** The model cache's layout in the origin private file system. docs/storage.md describes it. */

import { WebggufError } from "../errors";
import { partNames, partUrls } from "../sources/parts";

const LAYOUT = ["webgguf", "models-v1"];
export const RECORD_FILE = "entry.json";
export const DATA_FILE = "model.gguf";

export interface CachedModel {
  url: string;
  name: string;
  size: number;
  /** How many bytes are safely on disk. The model is whole when this is `size`. */
  stored: number;
}

export interface Entry extends CachedModel {
  /** What the server said of the file: see `stampOf`. */
  stamp: string;
  /** In a part of a split model, the size of all the parts together. */
  modelSize?: number;
}

/** Every model that `load` has cached on this origin, whole or in part. A split one goes by its first part. */
export async function cachedModels(): Promise<CachedModel[]> {
  const models = new Map<string, CachedModel>();
  for await (const folder of (await cacheFolder()).values()) {
    const entry = folder.kind === "directory" && (await readEntry(folder));
    if (!entry) continue;
    const [url = entry.url] = partUrls(entry.url);
    const [name = entry.name] = partNames(entry.name);
    const stored = entry.stored + (models.get(url)?.stored ?? 0);
    models.set(url, { url, name, size: entry.modelSize ?? entry.size, stored });
  }
  return [...models.values()].sort((a, b) => a.name.localeCompare(b.name));
}

export async function deleteCachedModel(url: string | URL): Promise<void> {
  for (const part of partUrls(new URL(url, location.href).href)) {
    await navigator.locks.request(lockOf(part), { ifAvailable: true }, (lock) => {
      if (!lock) throw new WebggufError("Error", "that model is being loaded; delete it when that has ended");
      return removeFolder(part);
    });
  }
}

/** Whoever changes an entry, or holds its file open, holds the Web Lock of this name. */
export function lockOf(url: string): string {
  return `webgguf-cache ${url}`;
}

export async function folderOf(url: string, create = false): Promise<FileSystemDirectoryHandle> {
  return (await cacheFolder()).getDirectoryHandle(await folderName(url), { create });
}

export async function removeFolder(url: string): Promise<void> {
  await (await cacheFolder()).removeEntry(await folderName(url), { recursive: true }).catch((error) => {
    if (error.name !== "NotFoundError") throw error;
  });
}

/** A record that is absent or half written counts as no entry. */
export async function readEntry(folder: FileSystemDirectoryHandle): Promise<Entry | undefined> {
  try {
    return JSON.parse(await (await fileIn(folder, RECORD_FILE)).text());
  } catch {
    return undefined;
  }
}

export async function fileIn(folder: FileSystemDirectoryHandle, name: string): Promise<File> {
  return (await folder.getFileHandle(name)).getFile();
}

async function cacheFolder(): Promise<FileSystemDirectoryHandle> {
  let folder = await navigator.storage.getDirectory();
  for (const name of LAYOUT) folder = await folder.getDirectoryHandle(name, { create: true });
  return folder;
}

async function folderName(url: string): Promise<string> {
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", new TextEncoder().encode(url)));
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
