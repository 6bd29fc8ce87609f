/** The dialog in which a model is chosen, and the cache is managed. */

import shortNames from "../../py_runtime/webgguf/sources/short_names.json";
import { type CachedModel, cachedModels, deleteCachedModel } from "../client/index";
import { messageOf } from "../errors";
import { isProjectorName } from "../sources/parts";
import { urlOf } from "./address";
import { button, byId, chooseFiles, make } from "./dom";
import { judgeFit } from "./fit";
import type { Settings } from "./settings";
import type { Choice, ModelSlot } from "./slot";
import { bytes } from "./status";
import { deleteStates, sizeOfStates } from "./store/states";

/** A page cannot convert a checkpoint, so it offers only the models that are published as GGUF. */
const SUGGESTIONS = Object.entries(shortNames).flatMap(([short, row]) => ("gguf" in row ? [{ short, ...row }] : []));

const dialog = byId<HTMLDialogElement>("picker");
const address = byId<HTMLInputElement>("address");
const download = byId("download");

export class Picker {
  private lookup = new AbortController();

  constructor(
    private readonly settings: Settings,
    private readonly hub: string | undefined,
    private readonly slot: ModelSlot,
  ) {
    byId("open-picker").onclick = () => this.open();
    byId("close-picker").onclick = () => dialog.close();
    dialog.onclose = () => this.lookup.abort();
    byId("lookup").onsubmit = (event) => {
      event.preventDefault();
      this.lookUp(address.value.trim());
    };
    byId("suggestions").append(
      ...SUGGESTIONS.map(({ gguf: name, note }) =>
        make(
          "li",
          {},
          choice(name, note, () => this.lookUp(name)),
        ),
      ),
    );

    byId("clear-states").onclick = async () => {
      await deleteStates();
      await this.listCache();
      address.focus();
    };

    chooseFiles(byId("open-file"), byId("model-file"), (...files) => this.choose(files));
  }

  open(): void {
    say(null);
    this.listCache();
    dialog.showModal();
  }

  choose(source: Choice): void {
    dialog.close();
    this.slot.choose(source);
    navigator.storage?.persist?.(); // asks the browser not to evict what is about to be downloaded
  }

  private async lookUp(text: string): Promise<void> {
    this.lookup.abort();
    this.lookup = new AbortController();
    const { signal } = this.lookup;
    address.value = text;
    say("Reading the model's header…");
    try {
      const url = await urlOf(SUGGESTIONS.find(({ short }) => short === text)?.gguf ?? text, this.hub);
      const { summary, offer } = await judgeFit(url, { ...this.settings.loading, signal });
      signal.throwIfAborted();
      say(summary);
      Object.assign(download, {
        hidden: !offer,
        textContent: offer,
        onclick: () => this.choose(url),
      });
      download.focus();
    } catch (error) {
      if (!signal.aborted) say(messageOf(error));
    }
  }

  private async listCache(): Promise<void> {
    const models = await cachedModels().catch(() => []); // a private window may have no file system
    const states = await sizeOfStates();
    byId("cached-section").hidden = models.length === 0 && states === 0;
    byId("states").hidden = states === 0;
    byId("states-text").textContent =
      `What models have read of your chats takes ${bytes(states)}. Clearing it keeps the chats.`;
    byId("cached").replaceChildren(...models.map((model) => this.cachedItem(model)));
  }

  private cachedItem({ url, name, size, stored }: CachedModel): HTMLElement {
    const note = stored === size ? bytes(size) : `${bytes(stored)} of ${bytes(size)}; choose it to resume`;
    const remove = async () => {
      try {
        await deleteCachedModel(url);
        this.slot.forget(url);
      } catch (error) {
        say(messageOf(error));
      }
      await this.listCache();
      address.focus();
    };
    const { host } = new URL(url);
    const open = isProjectorName(name)
      ? make("div", { className: "model" }, name, make("small", {}, `A vision tower · ${bytes(stored)} · ${host}`))
      : choice(name, `${note} · ${host}`, () => this.choose(url));
    return make("li", {}, open, button("Delete", remove, { ariaLabel: `Delete ${name}` }));
  }
}

function choice(name: string, note: string, onclick: () => void): HTMLElement {
  return make("button", { type: "button", className: "quiet model", onclick }, name, make("small", {}, note));
}

function say(text: string | null): void {
  byId("verdict").hidden = text === null;
  byId("verdict-text").textContent = text;
  download.hidden = true;
}
