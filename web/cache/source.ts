import { messageOf, WebggufError } from "../errors";
import { openUrl, stampOf } from "../sources/http";
import { JoinedSource } from "../sources/parts";
import { retrying, unlessAborted } from "../sources/retry";
import { BlobSource, checkBounds, type Source } from "../sources/source";
import { lockOf, otherPlace, type Place, removeFolder, wholeCopies } from "./entries";
import { REVALIDATE_MS } from "./fallback";
import { EntryFile } from "./file";
import { cachedPrompts, deleteCachedPrompts } from "./prompts";

const CHUNK_BYTES = 8 << 20;
const CHUNKS_IN_FLIGHT = 4;

export interface Reports {
  progress(stage: string, done: number, total: number): void;
  warn(message: string): void;
  /** Ends the download. What is stored by then is kept. */
  signal: AbortSignal;
}

/** Lends `use` a model's stored parts as one file. Its first read stores them all, in order, as one download. */
export function withCachedParts(
  parts: CachedSource[],
  reports: Reports,
  use: (weights: Source) => Promise<void>,
): Promise<void> {
  const { name, size } = new JoinedSource(parts);

  function lend(lent: Source[]): Promise<void> {
    const joined = new JoinedSource(lent);
    const next = parts[lent.length];
    if (next) {
      const progress: Reports["progress"] = (stage, done, total) =>
        total ? reports.progress(stage, joined.size + done, size) : reports.progress(stage, done, total);
      return next.withWeights({ ...reports, progress }, size, (weights) => lend([...lent, weights]));
    }
    let stored: Promise<void> | undefined;
    const store = async () => {
      for (const part of lent) await part.readInto(0, new Uint8Array());
    };
    const readInto = async (offset: number, into: Uint8Array) => {
      stored ??= store();
      await stored;
      return joined.readInto(offset, into);
    };
    return use({ name, size, readInto });
  }

  return lend([]);
}

/** A URL, by way of the cache. Reading its header stores nothing, so a file that is no model is never kept. */
export class CachedSource implements Source {
  readonly name: string;
  readonly size: number;

  static async open(url: string, openOrigin = openUrl): Promise<CachedSource> {
    const copies = await wholeCopies(url);
    const [oldest] = copies;
    const stamp = oldest
      ? await stampOf(url, AbortSignal.timeout(REVALIDATE_MS)).catch(() => oldest.entry.stamp)
      : await retrying(() => stampOf(url));
    const copy = copies.find(({ entry }) => entry.stamp === stamp);
    return new CachedSource(url, stamp, copy ? new BlobSource(copy.file, copy.entry.name) : await openOrigin(url));
  }

  private constructor(
    private readonly url: string,
    private readonly stamp: string,
    private readonly origin: Source,
  ) {
    this.name = origin.name;
    this.size = origin.size;
  }

  readInto(offset: number, into: Uint8Array): Promise<void> {
    return this.origin.readInto(offset, into);
  }

  /** Asked after a load. A stored copy never changes, so the time of its download tells it from any other. */
  async identity(): Promise<string | undefined> {
    const copy = (await wholeCopies(this.url)).find(({ entry }) => entry.stamp === this.stamp);
    return copy ? `${this.url} ${this.stamp} ${copy.entry.began}` : this.origin.identity?.();
  }

  /** Lends `use` the stored file. The download waits for its first read, by when the model is known to fit. */
  async withWeights(reports: Reports, modelSize: number, use: (weights: Source) => Promise<void>): Promise<void> {
    const ended = Promise.withResolvers<boolean>();
    const stop = new AbortController();
    reports.signal.addEventListener("abort", () => stop.abort());
    let file: Promise<EntryFile | undefined> | undefined;
    let loaded = false;
    let released: Promise<void> | undefined;

    const open = () => {
      const opened = Promise.withResolvers<EntryFile | undefined>();
      released = this.whileStored(reports, modelSize, stop.signal, (stored) => {
        opened.resolve(stored);
        return ended.promise;
      }).catch((error) => {
        if (error instanceof WebggufError || stop.signal.aborted) return opened.reject(error);
        const why = error.name === "QuotaExceededError" ? "the browser's storage is full" : messageOf(error);
        reports.warn(`${this.name} was not cached, so it will be downloaded again next time: ${why}`);
        opened.resolve(undefined);
      });
      return opened.promise;
    };
    const readInto = async (offset: number, into: Uint8Array) => {
      checkBounds(this, offset + into.length);
      file ??= open();
      const stored = await file;
      return stored ? stored.read(offset, into) : this.readInto(offset, into);
    };

    try {
      await use({ name: this.name, size: this.size, readInto });
      loaded = true;
    } finally {
      stop.abort();
      ended.resolve(loaded);
      await released;
    }
  }

  /** `use` resolves to whether the model loaded. Only then does any other copy go. */
  private async whileStored(
    reports: Reports,
    modelSize: number,
    signal: AbortSignal,
    use: (file: EntryFile) => Promise<boolean>,
  ) {
    const { url, name, size, stamp } = this;
    if (!navigator.storage?.getDirectory) throw new Error("this page has no private file system");
    const { held } = await navigator.locks.query();
    if (held?.some((lock) => lock.name === lockOf(url))) reports.progress("Waiting for another tab", 0, 0);
    await navigator.locks.request(lockOf(url), { signal }, async () => {
      const place = await this.place();
      let file: EntryFile | undefined;
      try {
        const split = modelSize > size && { modelSize };
        const open = () =>
          EntryFile.open({ url, name, size, stamp, stored: 0, ...split }, place, !stamp.startsWith(" "));
        file = await open().catch(async (error) => {
          if (error.name !== "QuotaExceededError" || (await cachedPrompts()).length === 0) throw error;
          await deleteCachedPrompts(); // they are cheaper to make again than a download
          return open();
        });
        await this.download(file, reports, signal);
        const loaded = await use(file);
        file.close();
        if (loaded) await removeFolder(url, otherPlace(place)).catch(() => {}); // or else after the next load
      } catch (error) {
        file?.close();
        if ((error as Error).name === "QuotaExceededError") await removeFolder(url, place);
        throw error;
      }
    });
  }

  private async place(): Promise<Place> {
    const copies = await wholeCopies(this.url);
    const same = copies.find(({ entry }) => entry.stamp === this.stamp && entry.size === this.size);
    return same?.place ?? (copies[0] ? otherPlace(copies[0].place) : "");
  }

  private async download(file: EntryFile, reports: Reports, signal: AbortSignal): Promise<void> {
    const inFlight: Promise<Uint8Array>[] = [];
    const spare: ArrayBufferLike[] = [];
    for (let asked = file.stored; file.stored < this.size; ) {
      reports.progress("Downloading", file.stored, this.size);
      for (; asked < this.size && inFlight.length < CHUNKS_IN_FLIGHT; asked += CHUNK_BYTES) {
        const length = Math.min(CHUNK_BYTES, this.size - asked);
        const chunk = new Uint8Array(spare.pop() ?? new ArrayBuffer(length), 0, length);
        const read = this.origin.readInto(asked, chunk).then(() => chunk);
        read.catch(() => {}); // it is awaited in its turn, unless an earlier one fails
        inFlight.push(read);
      }
      const chunk = await unlessAborted(inFlight.shift() as Promise<Uint8Array>, signal);
      await file.append(chunk);
      spare.push(chunk.buffer);
      if (file.stored === this.size) reports.progress("Downloading", this.size, this.size);
    }
  }
}
