/** The site's settings.json, and the user's own settings with the dialog that edits them. */

import type { ChatOptions, LoadOptions } from "../client/index";
import { parsed } from "./chats";
import { byId } from "./dom";

const KEY = "webgguf/settings";
const VERSION = 1;

type Loading = Pick<LoadOptions, "backend" | "context" | "precision" | "kvType" | "gpuLayers">;
type Sampling = Pick<
  ChatOptions,
  "temperature" | "topK" | "topP" | "minP" | "repetitionPenalty" | "maxTokens" | "seed"
>;
type Values = Loading & Sampling & { system?: string; thinking?: "on" | "off" };

export interface Site extends Loading {
  format: string;
  model?: string;
  hub?: string;
  temperature?: number;
}

const dialog = byId<HTMLDialogElement>("settings");
const form = byId<HTMLFormElement>("settings-form");
const fields = [...form.querySelectorAll<HTMLInputElement>("[name]")];

export class Settings {
  private values: Values;

  /** What the site sets, which is what was given on the command line, outranks what was stored. */
  constructor({ format, model, hub, ...given }: Site) {
    const { version, ...stored } = (parsed(localStorage.getItem(KEY)) ?? {}) as Values & { version?: number };
    this.values = { ...(version === VERSION ? stored : {}), ...given };
  }

  get loading(): Loading {
    const { backend, context, precision, kvType, gpuLayers } = this.values;
    return { backend, context, precision, kvType, gpuLayers };
  }

  get system(): string | undefined {
    return this.values.system;
  }

  get answering(): ChatOptions {
    const { temperature, topK, topP, minP, repetitionPenalty, maxTokens, seed, thinking } = this.values;
    const variables = thinking ? { enable_thinking: thinking === "on" } : {};
    return { temperature, topK, topP, minP, repetitionPenalty, maxTokens, seed, variables, truncate: true };
  }

  edit(reloadModel: () => void): void {
    for (const field of fields) field.value = String(this.values[field.name as keyof Values] ?? "");
    byId("close-settings").onclick = () => dialog.close();
    form.onsubmit = (event) => {
      event.preventDefault();
      const before = JSON.stringify(this.loading);
      const filled = fields.filter(({ value }) => value.trim());
      this.values = Object.fromEntries(
        filled.map(({ name, type, value }) => [name, type === "number" ? +value : value]),
      );
      dialog.close();
      if (JSON.stringify(this.loading) !== before) reloadModel();
      localStorage.setItem(KEY, JSON.stringify({ version: VERSION, ...this.values }));
    };
    dialog.showModal();
  }
}
