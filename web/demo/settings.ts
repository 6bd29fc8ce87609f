/** The site's settings.json, and the user's own settings with the dialog that edits them. */

import type { ChatOptions, Info, LoadOptions } from "../client/index";
import { byId } from "./dom";
import type { SettingValues, Store } from "./store/store";

type Loading = Pick<LoadOptions, "backend" | "context" | "precision" | "kvType" | "gpuLayers" | "maxImageTokens">;
type Sampling = Pick<
  ChatOptions,
  "temperature" | "topK" | "topP" | "minP" | "repetitionPenalty" | "maxTokens" | "seed"
>;
type Values = Loading & Sampling & { system?: string; thinking?: "on" | "off" };

export interface Site extends Loading {
  format: string;
  model?: string;
  mmproj?: string;
  /** Where to ask whether `mmproj` is ready, if the server gets it only when it is wanted. */
  mmprojStatus?: string;
  /** The URLs of the model's adapters, by name. */
  lora?: Record<string, string>;
  encoder?: string;
  encoderBytes?: number;
  hub?: string;
  temperature?: number;
}

const dialog = byId<HTMLDialogElement>("settings");
const form = byId<HTMLFormElement>("settings-form");
const fields = [...form.querySelectorAll<HTMLInputElement>("[name]")];
const usualPlaceholders = new Map(fields.map((field) => [field, field.getAttribute("placeholder")]));

export class Settings {
  private readonly values: Values & SettingValues;

  /** What the site sets, which is what was given on the command line, outranks what was stored. */
  constructor(
    private readonly store: Store,
    stored: SettingValues,
    { format, model, mmproj, mmprojStatus, lora, encoder, encoderBytes, hub, ...given }: Site,
  ) {
    this.values = { ...stored, ...given };
    store.listen((change) => change.kind === "settings" && Object.assign(this.values, change.values));
  }

  /** `forChat` has the worker refuse an encoder by its header, before these settings or its weights can get in the way. */
  get loading(): Loading & { forChat: true } {
    const { backend, context, precision, kvType, gpuLayers, maxImageTokens } = this.values;
    return { backend, context, precision, kvType, gpuLayers, maxImageTokens, forChat: true };
  }

  get system(): string | undefined {
    return this.values.system;
  }

  /** What the model's file recommends stands in for what is not set. */
  answering(recommended: Info["sampling"]): ChatOptions {
    const { temperature, topK, topP, minP, repetitionPenalty, maxTokens, seed, thinking } = this.values;
    const sampling = { temperature, topK, topP, minP, repetitionPenalty, maxTokens, seed };
    const set = Object.entries(sampling).filter(([, value]) => value !== undefined);
    const variables = thinking ? { enable_thinking: thinking === "on" } : {};
    return { ...recommended, ...Object.fromEntries(set), variables, truncate: true };
  }

  edit(recommended: SettingValues, reloadModel: () => void): void {
    for (const field of fields) {
      field.value = String(this.values[field.name] ?? "");
      const hint = field.name in recommended ? `${recommended[field.name]} (model's)` : usualPlaceholders.get(field);
      if (hint) field.placeholder = hint;
    }
    const shown = new Map(fields.map((field) => [field, field.value]));
    byId("close-settings").onclick = () => dialog.close();
    form.onsubmit = async (event) => {
      event.preventDefault();
      const before = JSON.stringify(this.loading);
      // Only these are written, so that what another tab has set meanwhile holds.
      const edited = fields.filter((field) => field.value !== shown.get(field));
      const changes = Object.fromEntries(edited.map((field) => [field.name, settingIn(field)]));
      Object.assign(this.values, changes);
      if (JSON.stringify(this.loading) !== before) reloadModel();
      await this.store.changeSettings(changes).finally(() => dialog.close());
    };
    dialog.showModal();
  }
}

function settingIn({ type, value }: HTMLInputElement): string | number | undefined {
  if (!value.trim()) return undefined;
  return type === "number" ? Number(value) : value;
}
