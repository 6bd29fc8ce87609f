/** The LoRA adapters that go with the page's model, and the part of the picker that adds and chooses them. */

import type { GenerateOptions } from "../client/index";
import { button, byId, chooseFiles, make } from "./dom";
import type { Site } from "./settings";
import type { Choice } from "./slot";

const KEY = "webgguf/adapters-v1/"; // and then the model's URL

interface Shelf {
  /** By name. Files last only until a reload. */
  sources: Record<string, Choice>;
  /** "" is none. */
  chosen?: string;
  scale?: number;
}

const address = byId<HTMLInputElement>("adapter-address");
const scale = byId<HTMLInputElement>("adapter-scale");

export class Adapters {
  private readonly shelves = new Map<Choice, Shelf>();
  private model?: Choice;
  /** It joins the shelf only once the model has loaded with it. */
  private trial?: { model: Choice; name: string; source: Choice };

  constructor(
    private readonly site: Site,
    private readonly reload: () => void,
  ) {
    byId("add-adapter").onsubmit = (event) => {
      event.preventDefault();
      this.add(address.value.trim());
      address.value = "";
    };
    chooseFiles(byId("open-adapter"), byId("adapter-files"), (...files) => this.add(files));
    scale.onchange = () => scale.reportValidity() && this.change({ scale: scale.value ? Number(scale.value) : 1 });
  }

  /** For the load of that model. */
  sourcesFor(model: Choice): Record<string, Choice> | undefined {
    const trial = this.trial?.model === model ? { [this.trial.name]: this.trial.source } : {};
    const sources = { ...this.sitesOwn(model), ...this.shelfOf(model).sources, ...trial };
    return Object.keys(sources).length > 0 ? sources : undefined;
  }

  /** A load has ended, and `model` is now the page's. */
  settle(model: Choice | undefined, loaded: boolean): void {
    const { trial } = this;
    this.trial = undefined;
    this.model = model;
    if (loaded && trial && trial.model === model) {
      this.change({ sources: { ...this.shelfOf(model).sources, [trial.name]: trial.source }, chosen: trial.name });
    }
    this.draw();
  }

  /** The name of the one in use, or "". A site's first is on until the user says otherwise. */
  get chosen(): string {
    if (!this.model) return "";
    const name = this.shelfOf(this.model).chosen ?? Object.keys(this.sitesOwn(this.model))[0] ?? "";
    return Object.hasOwn(this.sourcesFor(this.model) ?? {}, name) ? name : "";
  }

  get answering(): Pick<GenerateOptions, "lora" | "loraScale"> {
    return this.model && this.chosen
      ? { lora: this.chosen, loraScale: this.shelfOf(this.model).scale }
      : { loraScale: 0 };
  }

  /** Told when the one in use changes. */
  onChange = () => {};

  private add(source: Choice): void {
    if (!this.model) return;
    const stem = nameFor(source);
    const taken = this.sourcesFor(this.model) ?? {};
    let name = stem;
    for (let count = 2; name in taken; count++) name = `${stem} ${count}`;
    this.trial = { model: this.model, name, source };
    byId<HTMLDialogElement>("picker").close();
    this.reload();
  }

  private remove(model: Choice, name: string): void {
    const { [name]: _, ...sources } = this.shelfOf(model).sources;
    this.change({ sources });
    this.draw();
    this.reload();
  }

  private sitesOwn(model: Choice): Record<string, string> {
    const isSites = this.site.model && model === new URL(this.site.model, location.href).href;
    return (isSites && this.site.lora) || {};
  }

  private shelfOf(model: Choice): Shelf {
    const stored = typeof model === "string" ? localStorage.getItem(KEY + model) : null;
    return this.shelves.get(model) ?? (stored ? JSON.parse(stored) : { sources: {} });
  }

  private change(changes: Partial<Shelf>): void {
    if (!this.model) return;
    const shelf = { ...this.shelfOf(this.model), ...changes };
    this.shelves.set(this.model, shelf);
    this.onChange();
    if (typeof this.model !== "string") return;
    const sources = Object.fromEntries(Object.entries(shelf.sources).filter(([, each]) => typeof each === "string"));
    localStorage.setItem(KEY + this.model, JSON.stringify({ ...shelf, sources }));
  }

  private draw(): void {
    const { model } = this;
    byId("adapters").hidden = !model;
    if (!model) return;
    const shelf = this.shelfOf(model);
    const names = Object.keys(this.sourcesFor(model) ?? {});
    const item = (name: string) => {
      const onchange = () => this.change({ chosen: name });
      const radio = make("input", { type: "radio", name: "adapter", checked: name === this.chosen, onchange });
      const remove = button("Remove", () => this.remove(model, name), { ariaLabel: `Remove ${name}` });
      const label = make("label", { className: "adapter" }, radio, name || "None");
      return make("li", {}, label, ...(Object.hasOwn(shelf.sources, name) ? [remove] : []));
    };
    byId("adapter-choices").hidden = names.length === 0;
    byId("adapter-list").replaceChildren(...["", ...names].map(item));
    scale.value = String(shelf.scale ?? 1);
  }
}

function nameFor(source: Choice): string {
  const path = typeof source === "string" ? source.replace(/[?#].*/, "") : (source[0]?.name ?? "");
  const parts = path
    .split("/")
    .filter((part) => part && !/^(adapter_(model|config)\..*|blob|resolve|main)$/.test(part));
  return parts.at(-1)?.replace(/\.gguf$/i, "") || "adapter";
}
