/** Holds the page's one model. */

import { load, type Model } from "../client/index";
import { messageOf } from "../errors";
import { nameOf } from "../sources/http";
import { unsplitName } from "../sources/parts";
import { byId } from "./dom";
import type { Settings } from "./settings";
import { showProblem, showProgress, showSpeed, showStatus } from "./status";

export class ModelSlot {
  /** The model, once it has loaded. It gives nothing if there is none, or if the load failed. */
  model: Promise<Model | undefined> = Promise.resolve(undefined);
  private source?: string | File[];
  private loading = new AbortController();

  constructor(private readonly settings: Settings) {
    byId("reload").onclick = () => this.load();
    byId("cancel-load").onclick = () => this.unload("The load was cancelled.");
    showStatus("No model is loaded");
  }

  /** With no source, loads the last one again. */
  load(source = this.source): void {
    if (!source) return;
    this.unload(null);
    this.source = source;
    this.loading = new AbortController();
    const name = unsplitName(typeof source === "string" ? nameOf(source) : (source[0]?.name ?? ""));
    byId("open-picker").textContent = name.replace(/\.gguf$/i, "");
    showStatus("Loading the model");
    this.model = this.start(source, this.loading.signal);
  }

  unload(why: string | null): void {
    this.loading.abort();
    this.model.then((model) => model?.close());
    this.model = Promise.resolve(undefined);
    showProgress(null);
    showStatus("No model is loaded");
    showProblem(why, true);
  }

  private async start(source: string | File[], signal: AbortSignal): Promise<Model | undefined> {
    try {
      const model = await load(source, {
        ...this.settings.loading,
        signal,
        onProgress: showProgress,
        onWarning: showProblem,
      });
      showProgress(null);
      showSpeed(model.info);
      return model;
    } catch (error) {
      if (!signal.aborted) this.unload(`The model did not load: ${messageOf(error)}`);
      return undefined;
    }
  }
}
