/** A model that is split over several files, named by the rule of webgguf/gguf/parts.py. */

import { WebggufError } from "../errors";
import { checkBounds, type Source } from "./source";

const PART = /-(\d{5})-of-(\d{5})\.gguf$/;

/** Every part's name, in order, from that of any one. A model that is not split has one part. */
export function partNames(name: string): string[] {
  const [, number, count] = PART.exec(name) ?? [];
  if (!(1 <= Number(number) && Number(number) <= Number(count))) return [name];
  const named = (index: number) => name.replace(PART, `-${String(index + 1).padStart(5, "0")}-of-${count}.gguf`);
  return Array.from({ length: Number(count) }, (_, index) => named(index));
}

export function partUrls(url: string): string[] {
  const [path = ""] = url.split(/[?#]/, 1);
  return partNames(path).map((part) => part + url.slice(path.length));
}

/** The name that the model would have as one file. */
export function unsplitName(name: string): string {
  return name.replace(PART, ".gguf");
}

export function isProjectorName(name: string): boolean {
  return /mmproj/i.test(name);
}

/** Puts a model's files in order, and leaves out any projector that came with them. */
export function partFiles(given: Blob[]): Blob[] {
  const own = given.filter((file) => !(file instanceof File && isProjectorName(file.name)));
  const files = own.length > 0 ? own : given;
  const names = files.map((file) => (file instanceof File ? file.name : "a Blob with no name"));
  if (names[0] === undefined) throw new WebggufError("Error", "no file was given");
  const wanted = partNames(names[0]);
  const stray = names.find((name, index) => !wanted.includes(name) || names.indexOf(name) < index);
  if (stray) throw new WebggufError("Error", `${stray} is not another part of ${names[0]}; give one model's files`);
  return wanted.map((name) => {
    const file = files[names.indexOf(name)];
    if (!file) throw new WebggufError("Error", `${name} is missing; give all ${wanted.length} parts of the model`);
    return file;
  });
}

/** The parts end to end, as one file. */
export class JoinedSource<Part extends Source = Source> implements Source {
  readonly name: string;
  readonly size: number;

  constructor(readonly parts: Part[]) {
    this.name = parts[0]?.name ?? "";
    this.size = parts.reduce((sum, { size }) => sum + size, 0);
  }

  async readInto(offset: number, into: Uint8Array): Promise<void> {
    checkBounds(this, offset + into.length);
    let start = 0;
    for (const part of this.parts) {
      const [from, to] = [Math.max(offset, start), Math.min(offset + into.length, start + part.size)];
      if (from < to) await part.readInto(from - start, into.subarray(from - offset, to - offset));
      start += part.size;
    }
  }

  close(): void {
    for (const part of this.parts) part.close?.();
  }
}

/** One after another, so that an error names the first part that is missing. */
export async function openParts<Part extends Source>(
  url: string,
  open: (url: string) => Promise<Part>,
): Promise<JoinedSource<Part>> {
  const parts: Part[] = [];
  for (const part of partUrls(url)) parts.push(await open(part));
  return new JoinedSource(parts);
}
