/** Saved prompts in the origin private file system: a folder for each name. docs/storage.md describes them. */

const LAYOUT = ["webgguf", "prompts-v1"];
/** Whoever reads, writes or removes an entry holds the Web Lock of this name. */
export const PROMPTS_LOCK = "webgguf-prompts";

export interface CachedPrompts {
  /** The `promptCache` that they were saved under. */
  name: string;
  /** In bytes. */
  size: number;
}

/** What `promptCache` has saved on this origin. */
export async function cachedPrompts(): Promise<CachedPrompts[]> {
  const found: CachedPrompts[] = [];
  for (const folder of await promptFolders()) {
    const size = (await filesIn(folder)).reduce((sum, file) => sum + file.size, 0);
    if (size > 0) found.push({ name: decodeURIComponent(folder.name), size });
  }
  return found.sort((a, b) => a.name.localeCompare(b.name));
}

/** With no name, deletes them all. */
export async function deleteCachedPrompts(name?: string): Promise<void> {
  await navigator.locks.request(PROMPTS_LOCK, async () => {
    const folders = name === undefined ? (await promptFolders()).map((each) => each.name) : [folderName(name)];
    for (const folder of folders) await (await promptsRoot()).removeEntry(folder, { recursive: true }).catch(ifGone);
  });
}

export async function promptFolders(): Promise<FileSystemDirectoryHandle[]> {
  const folders: FileSystemDirectoryHandle[] = [];
  for await (const each of (await promptsRoot()).values()) if (each.kind === "directory") folders.push(each);
  return folders;
}

/** Another tab may remove the folder, or any of its files, meanwhile. */
export async function filesIn(folder: FileSystemDirectoryHandle): Promise<File[]> {
  const files: Promise<File | undefined>[] = [];
  const list = async () => {
    for await (const each of folder.values())
      if (each.kind === "file") files.push(each.getFile().catch(() => undefined));
  };
  await list().catch(ifGone);
  return (await Promise.all(files)).filter((file) => file !== undefined);
}

export async function promptsRoot(): Promise<FileSystemDirectoryHandle> {
  if (!navigator.storage?.getDirectory) throw new Error("this page has no private file system");
  let folder = await navigator.storage.getDirectory();
  for (const name of LAYOUT) folder = await folder.getDirectoryHandle(name, { create: true });
  return folder;
}

export function folderName(name: string): string {
  return encodeURIComponent(name).replaceAll(".", "%2E");
}

export function ifGone(error: Error): undefined {
  if (error.name !== "NotFoundError") throw error;
}
