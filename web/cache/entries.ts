/** The model cache's layout in the origin private file system. docs/storage.md describes it. */

import { WebggufError } from "../executor/errors";

const LAYOUT = ["webgguf", "models-v1"];
export const RECORD_FILE = "entry.json";
export const DATA_FILE = "model.gguf";

export interface CachedModel {
  url: string;
  name: string;
  size: number;
  /** How many bytes, from the start, are safely on disk. The model is whole when this is `size`. */
  stored: number;
}

export interface Entry extends CachedModel {
  /** What the server said of the file: see `stampOf`. */
  stamp: string;
}

/** Every model that `load` has cached on this origin, whole or in part. */
export async function cachedModels(): Promise<CachedModel[]> {
  const models: CachedModel[] = [];
  for await (const folder of (await cacheFolder()).values()) {
    const entry = folder.kind === "directory" && (await readEntry(folder));
    if (entry) models.push({ url: entry.url, name: entry.name, size: entry.size, stored: entry.stored });
  }
  return models.sort((a, b) => a.name.localeCompare(b.name));
}

export async function deleteCachedModel(url: string | URL): Promise<void> {
  const { href } = new URL(url, location.href);
  await navigator.locks.request(lockOf(href), { ifAvailable: true }, (lock) => {
    if (!lock) throw new WebggufError("Error", "that model is being loaded; delete it when that has ended");
    return removeFolder(href);
  });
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
