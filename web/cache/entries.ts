/** The model cache's layout in the origin private file system. docs/storage.md describes it. */

import { WebggufError } from "../errors";
import { partNames, partUrls } from "../sources/parts";

const LAYOUT = ["webgguf", "models-v1"];
// A URL has two folders, so that a changed file can be downloaded beside the copy that works.
const PLACES = ["", "-b"] as const;
export type Place = (typeof PLACES)[number];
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
  /** When the download began, in milliseconds since 1970. */
  began?: number;
}

export interface Copy {
  place: Place;
  entry: Entry;
  file: File;
}

/** Every model that `load` has cached on this origin, whole or in part. A split one goes by its first part. */
export async function cachedModels(): Promise<CachedModel[]> {
  const entries = new Map<string, Entry>();
  for await (const folder of (await cacheFolder()).values()) {
    const entry = folder.kind === "directory" && (await readEntry(folder));
    const other = entry && entries.get(entry.url);
    if (entry && !(other && other.stored === other.size)) entries.set(entry.url, entry);
  }
  const models = new Map<string, CachedModel>();
  for (const entry of entries.values()) {
    const [url = entry.url] = partUrls(entry.url);
    const [name = entry.name] = partNames(entry.name);
    const stored = entry.stored + (models.get(url)?.stored ?? 0);
    models.set(url, { url, name, size: entry.modelSize ?? entry.size, stored });
  }
  return [...models.values()].sort((a, b) => a.name.localeCompare(b.name));
}

/** Their URLs. */
export async function wholeModels(): Promise<string[]> {
  const models = await cachedModels().catch(() => []); // a private window may have no file system
  return models.filter(({ stored, size }) => stored === size).map(({ url }) => url);
}

export async function deleteCachedModel(url: string | URL): Promise<void> {
  for (const part of partUrls(new URL(url, location.href).href)) {
    await navigator.locks.request(lockOf(part), { ifAvailable: true }, async (lock) => {
      if (!lock) throw new WebggufError("Error", "that model is being loaded; delete it when that has ended");
      for (const place of PLACES) await removeFolder(part, place);
    });
  }
}

/** Whoever changes an entry, or holds its file open, holds the Web Lock of this name. */
export function lockOf(url: string): string {
  return `webgguf-cache ${url}`;
}

/** Oldest first. Of two, only the older is known to have loaded. */
export async function wholeCopies(url: string): Promise<Copy[]> {
  const copies = await Promise.all(PLACES.map((place) => wholeCopy(url, place).catch(() => undefined)));
  return copies.filter((copy) => copy !== undefined).sort((a, b) => (a.entry.began ?? 0) - (b.entry.began ?? 0));
}

async function wholeCopy(url: string, place: Place): Promise<Copy | undefined> {
  const folder = await folderOf(url, place);
  const [entry, file] = await Promise.all([readEntry(folder), fileIn(folder, DATA_FILE)]);
  return entry && entry.stored === entry.size && file.size === entry.size ? { place, entry, file } : undefined;
}

export function otherPlace(place: Place): Place {
  return place === "" ? "-b" : "";
}

export async function folderOf(url: string, place: Place, create = false): Promise<FileSystemDirectoryHandle> {
  return (await cacheFolder()).getDirectoryHandle((await folderName(url)) + place, { create });
}

export async function removeFolder(url: string, place: Place): Promise<void> {
  await (await cacheFolder()).removeEntry((await folderName(url)) + place, { recursive: true }).catch((error) => {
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

async function fileIn(folder: FileSystemDirectoryHandle, name: string): Promise<File> {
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
