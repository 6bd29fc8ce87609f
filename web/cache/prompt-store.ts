/** One name's saved prompts, as the `Store` of webgguf/engine/prompt_cache/store.py. It needs a worker. */

import { openHandle } from "./file";
import { filesIn, folderName, ifGone, PROMPTS_LOCK, promptFolders, promptsRoot } from "./prompts";

const MOST_BYTES = 2 ** 31;
const QUOTA_SHARE = 1 / 5;
const SPARE_SHARE = 1 / 20; // of the quota, which is left for chats

export type StoredFile = [path: string, size: number, written: number];

export interface PromptStore {
  budget(): Promise<number>;
  names(): Promise<string[]>;
  files(): Promise<StoredFile[]>;
  read(name: string, most: number): Promise<ArrayBuffer>;
  write(name: string, data: Uint8Array<ArrayBuffer>): Promise<void>;
  remove(path: string): Promise<void>;
}

/** The folder is made only here, at an answer's start. So an answer cannot bring back a deleted chat's state. */
export class PrivatePrompts implements PromptStore {
  private readonly folder: Promise<FileSystemDirectoryHandle>;

  constructor(name: string) {
    this.folder = promptsRoot().then((root) => root.getDirectoryHandle(folderName(name), { create: true }));
    this.folder.catch(() => {}); // each use meets the failure
  }

  async budget(): Promise<number> {
    if (!(await (await promptsRoot()).getDirectoryHandle((await this.folder).name).catch(ifGone))) return 0;
    const { quota = Infinity } = await navigator.storage.estimate();
    return Math.min(MOST_BYTES, quota * QUOTA_SHARE);
  }

  async names(): Promise<string[]> {
    const names: string[] = [];
    const list = async () => {
      for await (const name of (await this.folder).keys()) names.push(name);
    };
    await list().catch(ifGone);
    return names;
  }

  async files(): Promise<StoredFile[]> {
    const listed = (await promptFolders()).map(async (folder) =>
      (await filesIn(folder)).map((file): StoredFile => [`${folder.name}/${file.name}`, file.size, file.lastModified]),
    );
    return (await Promise.all(listed)).flat();
  }

  async read(name: string, most: number): Promise<ArrayBuffer> {
    return navigator.locks.request(PROMPTS_LOCK, async () => {
      const file = await openHandle(await this.folder, name, false);
      try {
        const data = new Uint8Array(Math.min(most, file.getSize()));
        file.read(data, { at: 0 });
        return data.buffer;
      } finally {
        file.close();
      }
    });
  }

  /** A tab that closes meanwhile leaves a short file, which its reader passes over. */
  async write(name: string, data: Uint8Array): Promise<void> {
    const { quota = Infinity, usage = 0 } = await navigator.storage.estimate();
    if (usage + data.length > quota * (1 - SPARE_SHARE)) throw new Error("the browser's storage is nearly full");
    const write = async () => {
      const folder = await this.folder;
      const file = await openHandle(folder, name);
      let written = 0;
      try {
        file.truncate(data.length);
        written = file.write(data, { at: 0 });
      } finally {
        file.close();
        if (written !== data.length) await folder.removeEntry(name);
      }
      if (written !== data.length) throw new Error("the browser's storage is full");
    };
    await navigator.locks.request(PROMPTS_LOCK, () => write().catch(ifGone));
  }

  async remove(path: string): Promise<void> {
    const [name = "", other] = path.split("/").reverse();
    const remove = async () => {
      const folder = await (other ? (await promptsRoot()).getDirectoryHandle(other) : this.folder);
      await folder.removeEntry(name);
    };
    await navigator.locks.request(PROMPTS_LOCK, () => remove().catch(ifGone));
  }
}
