/** Holds the page's one model. Another takes its place, in memory and for the next visit, only once it has loaded. */

import { load, type Model } from "../client/index";
import { messageOf } from "../errors";
import { nameOf } from "../sources/http";
import { isProjectorName, partUrls, unsplitName } from "../sources/parts";
import { Adapters } from "./adapters";
import { byId } from "./dom";
import { clearProblems, showProblem } from "./notices";
import type { Settings, Site } from "./settings";
import { showModel, showProgress } from "./status";
import { stateName } from "./store/states";

const LAST_MODEL_KEY = "webgguf/last-model";
const NO_MODEL = ""; // unlike an absent key, this outranks the site's own model

export type Choice = string | File[];

export class ModelSlot {
  model?: Model;
  readonly adapters: Adapters;
  /** A message has been sent, and nothing on the page says why there is no model to answer it. */
  onWanted = () => {};
  private source?: Choice;
  private loading?: { source: Choice; cancel: AbortController; ended: Promise<void> };
  private readonly choices: Storage;
  /** An mmproj file that was chosen on its own, and the model that it was chosen for. */
  private added?: { source: Choice; mmproj: File };

  constructor(
    private readonly settings: Settings,
    private readonly site: Site,
  ) {
    // A site that names a model opens with it, so there another choice lasts only as long as the tab.
    this.choices = site.model ? sessionStorage : localStorage;
    this.adapters = new Adapters(site, () => this.load());
    this.adapters.onChange = () => this.draw();
    byId("cancel-load").onclick = () => this.cancel();
    this.draw();
  }

  /** The URL that the page opens with. */
  get remembered(): string | undefined {
    const address = this.choices.getItem(LAST_MODEL_KEY) ?? this.site.model;
    return address ? new URL(address, location.href).href : undefined;
  }

  /** Set if the loaded model's projector is one that the site's server has to get first. */
  get projectorStatus(): string | undefined {
    return this.source && typeof this.projectorOf(this.source) === "string" ? this.site.mmprojStatus : undefined;
  }

  /** A lone mmproj file is for the model that is there already. */
  choose(choice: Choice): void {
    const [file, ...others] = typeof choice === "string" ? [] : choice;
    const source = this.loading?.source ?? this.source;
    const isProjector = source && file && others.length === 0 && isProjectorName(file.name);
    if (isProjector) this.added = { source, mmproj: file };
    this.load(isProjector ? source : choice);
  }

  forget(url: string): void {
    if (this.remembered && partUrls(this.remembered).includes(url)) this.choices.setItem(LAST_MODEL_KEY, NO_MODEL);
  }

  /** The model, once no load is under way. */
  async ready(): Promise<Model | undefined> {
    while (this.loading) await this.loading.ended;
    if (!this.model && byId("problem").hidden) this.onWanted();
    return this.model;
  }

  /** With no source, loads the last one again. */
  load(source = this.loading?.source ?? this.source): void {
    if (!source) return;
    this.loading?.cancel.abort();
    clearProblems("model");
    const cancel = new AbortController();
    const ended = this.replace(source, cancel.signal).finally(() => {
      if (this.loading?.cancel !== cancel) return;
      this.loading = undefined;
      this.draw();
    });
    this.loading = { source, cancel, ended };
    this.draw();
  }

  /** The model has stopped working. */
  lose(why: string): void {
    this.unload();
    showProblem("model", why, { label: "Load the model again", act: () => this.load() });
  }

  private projectorOf(source: Choice): File | string | undefined {
    if (this.added?.source === source) return this.added.mmproj;
    const { model, mmproj } = this.site;
    const urlOf = (path: string) => new URL(path, location.href).href;
    return model && mmproj && source === urlOf(model) ? urlOf(mmproj) : undefined;
  }

  private unload(): void {
    this.model?.close();
    this.model = undefined;
    this.draw();
  }

  private cancel(): void {
    if (!this.loading) return;
    const { source, cancel } = this.loading;
    cancel.abort();
    this.adapters.settle(this.source, false);
    if (!this.model && typeof source === "string") this.forget(source);
    showProblem("model", "The load was cancelled.", { label: "Load the model again", act: () => this.load(source) });
  }

  private async replace(source: Choice, signal: AbortSignal): Promise<void> {
    try {
      const onWarning = (text: string) => showProblem("model", text);
      const options = {
        ...this.settings.loading,
        promptCache: stateName(),
        hub: this.site.hub,
        mmproj: this.projectorOf(source),
        lora: this.adapters.sourcesFor(source),
      };
      const model = await load(source, { ...options, signal, onProgress: showProgress, onWarning });
      if (signal.aborted) return model.close();
      if (!model.info.hasChatTemplate) {
        model.close();
        throw new Error("it has no chat template, so it cannot chat");
      }
      this.model?.close();
      this.model = model;
    } catch (error) {
      if (signal.aborted) return;
      if ((error as Error).name === "UnsupportedError" && this.added?.source === source) this.added = undefined;
      this.report(source, error);
      this.adapters.settle(this.source, false);
      return;
    }
    this.source = source;
    this.adapters.settle(source, true);
    if (typeof source === "string") this.choices.setItem(LAST_MODEL_KEY, source);
    else this.choices.removeItem(LAST_MODEL_KEY);
  }

  private report(source: Choice, error: unknown): void {
    if (!this.model) this.source = source; // so that a change of settings tries it again
    // There may be memory for either model and not for both.
    const crowded = this.model && (error as Error).name === "DeviceError";
    const act = () => {
      if (crowded) this.unload();
      this.load(source);
    };
    const label = crowded ? "Unload the current model and retry" : "Load the model again";
    showProblem("model", `${titleOf(source)} did not load: ${messageOf(error)}`, { label, act });
  }

  private draw(): void {
    const named = this.model ? this.source : this.loading?.source;
    const adapter = this.model && this.adapters.chosen ? ` + ${this.adapters.chosen}` : "";
    byId("open-picker").textContent = named ? titleOf(named) + adapter : "Choose a model";
    if (!this.loading) showProgress(null);
    showModel(this.model?.info, this.loading && "Loading the model");
  }
}

export function titleOf(source: Choice): string {
  const names = typeof source === "string" ? [nameOf(source)] : source.map(({ name }) => name);
  return unsplitName(names.find((name) => !isProjectorName(name)) ?? names[0] ?? "").replace(/\.gguf$/i, "");
}
