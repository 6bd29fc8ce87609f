/** The model that embeds passages. Nothing is asked of its server until the user agrees. */

import { wholeCopies, wholeModels } from "../../cache/entries";
import { load, type Model } from "../../client/index";
import { digestOf } from "../../sources/digest";
import { nameOf, stampOf } from "../../sources/http";
import type { Job } from "../activity";
import { HUB } from "../address";
import type { Settings, Site } from "../settings";
import { titleOf } from "../slot";
import { bytes } from "../status";

const DEFAULT = { path: "ggml-org/bge-small-en-v1.5-Q8_0-GGUF/resolve/main/bge-small-en-v1.5-q8_0.gguf", bytes: 37e6 };

export interface Encoder {
  model: Model;
  /** Vectors can be compared only if this is the same. */
  key: string;
}

export class EncoderSlot {
  private readonly url: string;
  private readonly size?: number;
  private loaded?: Encoder;
  private loading: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly settings: Settings,
    { encoder, encoderBytes, hub = HUB }: Site,
  ) {
    this.url = new URL(encoder ?? `${hub}/${DEFAULT.path}`, location.href).href;
    this.size = encoder ? encoderBytes : DEFAULT.bytes;
  }

  get name(): string {
    return titleOf(this.url);
  }

  /** Gives nothing if the user declines. A copy in the cache stands for an earlier consent. */
  async open(job: Job): Promise<Encoder | undefined> {
    if (this.loaded) return this.loaded;
    if (!(await wholeModels()).includes(this.url) && !(await this.ask(job))) return undefined;
    job.show({ text: `Loading ${this.name}…` });
    // One load at a time, since another chat may want it too.
    const opened = this.loading.then(async () => (this.loaded ??= await this.load(job)));
    this.loading = opened.catch(() => {});
    return opened;
  }

  /** It has stopped working, and the next question loads it again. */
  lose(): void {
    this.loaded?.model.close();
    this.loaded = undefined;
  }

  private ask({ show, signal }: Job): Promise<boolean> {
    signal.throwIfAborted();
    const size = this.size ? bytes(this.size) : "size unknown";
    const text =
      "The files are too long for the model to read whole. To search them, the page needs an encoder: " +
      `${this.name} (${size}), from ${new URL(this.url).host}. It is kept in this browser, and your files stay here.`;
    return new Promise((resolve) => {
      signal.addEventListener("abort", () => resolve(false));
      const accept = { label: "Download", act: () => resolve(true) };
      show({ text, accept, decline: { label: "Not now", act: () => resolve(false) } });
    });
  }

  private async load({ show, signal }: Job): Promise<Encoder> {
    const model = await load(this.url, {
      backend: this.settings.loading.backend,
      signal,
      onProgress: ({ stage, done, total }) => {
        const amount = total ? `: ${bytes(done)} of ${bytes(total)}` : "…";
        show({ text: `${stage === "Downloading" ? stage : "Loading"} ${this.name}${amount}`, done, total });
      },
    });
    try {
      if (model.info.task !== "embed") throw new Error(`${nameOf(this.url)} is not an embedding model`);
      return { model, key: await keyOf(this.url) };
    } catch (error) {
      model.close();
      throw error;
    }
  }
}

/** From the file's contents, so that it holds on another site and not for a new file of the same name. */
async function keyOf(url: string): Promise<string> {
  const [copy] = await wholeCopies(url);
  if (!copy) return `${url} ${await stampOf(url)}`; // the browser could not keep it
  return digestOf(copy.file);
}
