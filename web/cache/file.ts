/** An entry opened for reading and writing. It needs a worker, and the entry's lock. */

import { DATA_FILE, type Entry, folderOf, type Place, RECORD_FILE, readEntry } from "./entries";

// A worker that has been ended may lose its Web Lock a moment before its files are closed.
const OPEN_ATTEMPTS = 50;
const OPEN_PAUSE_MS = 100;
const STILL_OPEN = ["NoModificationAllowedError", "InvalidStateError"]; // the second is Safari's

/** TypeScript's DOM library lacks this part of the File System standard. */
interface AccessHandle {
  read(into: Uint8Array, options: { at: number }): number;
  write(data: Uint8Array, options: { at: number }): number;
  truncate(size: number): void;
  getSize(): number;
  flush(): void;
  close(): void;
}

export class EntryFile {
  /** Keeps what is stored if it is the whole of `wanted`, or a part that the server's stamp vouches for. */
  static async open(wanted: Entry, place: Place, resumable: boolean): Promise<EntryFile> {
    const folder = await folderOf(wanted.url, place, true);
    const data = await openHandle(folder, DATA_FILE);
    try {
      const found = await readEntry(folder);
      const same = found?.stamp === wanted.stamp && found.size === wanted.size && data.getSize() === wanted.size;
      if (same && (resumable || found.stored === found.size)) return new EntryFile(folder, data, found);
      const file = new EntryFile(folder, data, { ...wanted, stored: 0, began: Date.now() });
      await file.writeRecord();
      data.truncate(wanted.size); // a full quota shows now, and not after most of a download
      return file;
    } catch (error) {
      data.close();
      throw error;
    }
  }

  private constructor(
    private readonly folder: FileSystemDirectoryHandle,
    private readonly data: AccessHandle,
    private readonly entry: Entry,
  ) {}

  get stored(): number {
    return this.entry.stored;
  }

  read(offset: number, into: Uint8Array): void {
    if (this.data.read(into, { at: offset }) !== into.length) throw new Error("the stored file is too short");
  }

  /** The record counts bytes only once they are on disk, so no crash can make a part pass for more. */
  async append(bytes: Uint8Array): Promise<void> {
    writeAll(this.data, bytes, this.entry.stored);
    this.entry.stored += bytes.length;
    await this.writeRecord();
  }

  close(): void {
    this.data.close();
  }

  private async writeRecord(): Promise<void> {
    const record = await openHandle(this.folder, RECORD_FILE);
    try {
      const text = new TextEncoder().encode(JSON.stringify(this.entry));
      writeAll(record, text, 0);
      record.truncate(text.length);
    } finally {
      record.close();
    }
  }
}

function writeAll(handle: AccessHandle, bytes: Uint8Array, at: number): void {
  if (handle.write(bytes, { at }) !== bytes.length) throw new DOMException("the disk is full", "QuotaExceededError");
  handle.flush();
}

export async function openHandle(
  folder: FileSystemDirectoryHandle,
  name: string,
  create = true,
): Promise<AccessHandle> {
  const file = await folder.getFileHandle(name, { create });
  for (let attempt = 1; ; attempt++) {
    try {
      return await (file as unknown as { createSyncAccessHandle(): Promise<AccessHandle> }).createSyncAccessHandle();
    } catch (error) {
      if (!STILL_OPEN.includes((error as Error).name) || attempt === OPEN_ATTEMPTS) throw error;
      await new Promise((resolve) => setTimeout(resolve, OPEN_PAUSE_MS));
    }
  }
}
