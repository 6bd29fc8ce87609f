/** One answer, from the wait for a model to its last stored word. It does not depend on what the page shows. */

import type { Model, Usage } from "../client/index";
import { messageOf, WebggufError } from "../errors";
import type { Activity } from "./activity";
import type { EncoderSlot } from "./documents/encoder";
import { fitsContext, withFiles } from "./documents/prompt";
import type { Tray } from "./documents/tray";
import { clearProblems, showProblem } from "./notices";
import { activityOf, awaitProjector } from "./pictures/tower";
import type { Settings } from "./settings";
import type { ModelSlot } from "./slot";
import { showSpeed } from "./status";
import type { Message } from "./store/database";
import { stateName } from "./store/states";
import type { Store } from "./store/store";
import { messagesOf, type Turn, turnsOf } from "./turns";

const SAVE_MS = 250; // a crash costs this much of an answer at most
const DECLINED =
  "Not answered, because the files are too long to read without the encoder. " +
  "Regenerate offers it again; or remove a file, or raise the context in Settings.";

const UNSEEN =
  "Your words and pictures are kept. Choose a model that takes images, or drop this one's mmproj file on the page, " +
  "and press Regenerate; or Edit the pictures out.";

export interface Services {
  store: Store;
  slot: ModelSlot;
  settings: Settings;
  tray: Tray;
  encoders: EncoderSlot;
}

export class Answer {
  private readonly stopping = new AbortController();
  private saving = 0;
  private hasPictures = false;

  constructor(
    private readonly services: Services,
    readonly reply: Message,
    private readonly onGrowth: () => void,
    private readonly onActivity: (activity?: Activity) => void,
  ) {}

  stop(): void {
    this.stopping.abort();
  }

  async write(history: Message[]): Promise<void> {
    const { slot, store } = this.services;
    const { signal } = this.stopping;
    clearProblems("answer", "page");
    const stopped = new Promise<undefined>((resolve) => signal.addEventListener("abort", () => resolve(undefined)));
    const model = signal.aborted ? undefined : await Promise.race([slot.ready(), stopped]);
    try {
      const turns = model && (await Promise.race([this.prompt(model, history), stopped]).finally(this.onActivity));
      if (turns) await Promise.race([this.stream(model, turns), stopped]).finally(this.onActivity);
      else if (!signal.aborted) this.note(model ? DECLINED : "No model was loaded to answer this.");
      if (signal.aborted) this.reply.ending = "stopped";
      else this.reply.ending = turns ? undefined : "failed";
    } catch (error) {
      this.fail(error, model);
    }
    clearTimeout(this.saving);
    await store.update(this.reply);
  }

  /** Gives nothing if the user declines the encoder that the chat's files need. */
  private async prompt(model: Model, history: Message[]): Promise<Turn[] | undefined> {
    const { settings, slot, tray, encoders } = this.services;
    const { signal } = this.stopping;
    const turns = turnsOf(history);
    if (settings.system) turns.unshift({ role: "system", content: settings.system });
    const show = (activity: Activity) => signal.aborted || this.onActivity(activity);
    this.hasPictures = turns.some(({ pictures }) => pictures?.length);
    if (this.hasPictures) {
      if (!model.info.takesImages) throw new WebggufError("UnsupportedError", "this model does not take images");
      if (slot.projectorStatus) await awaitProjector(slot.projectorStatus, { signal, show });
    }
    const files = await tray.filesOf(this.reply.chat);
    if (files.length === 0) return turns;
    const fits = (tried: Turn[]) => fitsContext(model, tried, { ...settings.answering(model.info.sampling), signal });
    const prompt = await withFiles(turns, files, fits, encoders, { signal, show });
    signal.throwIfAborted();
    this.reply.sources = prompt?.sources;
    this.onGrowth();
    return prompt?.turns;
  }

  private async stream(model: Model, turns: Turn[]): Promise<void> {
    const { reply } = this;
    const { settings, slot } = this.services;
    let truncation = "";
    const pieces = model.chat(messagesOf(turns), {
      ...settings.answering(model.info.sampling),
      ...slot.adapters.answering,
      ...{ savedAs: stateName(reply.chat) },
      signal: this.stopping.signal,
      onProgress: (progress) => this.onActivity(activityOf(progress)),
      onPrompt: ({ tokens, notice }) => {
        truncation = notice ?? "";
        Object.assign(reply, { tokens, notice: notice ?? undefined });
      },
    });
    for await (const { text, tokens, notice, usage, finishReason } of pieces) {
      if (!reply.content) this.onActivity();
      reply.content += text;
      reply.tokens = (reply.tokens ?? 0) + tokens.length;
      if (usage) this.finish(usage, notice ?? "", finishReason === "length" && (notice ?? "") === truncation);
      this.saveSoon();
      this.onGrowth();
    }
  }

  private finish(usage: Usage, notice: string, reachedLimit: boolean): void {
    this.reply.notice = notice || undefined;
    if (reachedLimit) this.note("The answer reached the length set in Settings.");
    else if (!this.reply.content) this.note("The model wrote nothing.");
    showSpeed(usage);
  }

  private fail(error: unknown, model: Model | undefined): void {
    const { slot } = this.services;
    if (this.stopping.signal.aborted || model !== slot.model) {
      this.reply.ending = "stopped"; // by the user, or by a change of model
      return;
    }
    const isUnseen = this.hasPictures && (error as Error).name === "UnsupportedError";
    const text = `The answer failed: ${messageOf(error)}${isUnseen ? `. ${UNSEEN}` : ""}`;
    this.reply.ending = "failed";
    this.note(text);
    if ((error as Error).name === "DeviceError") slot.lose(text);
    else showProblem("answer", text);
  }

  private note(text: string): void {
    this.reply.notice = this.reply.notice ? `${this.reply.notice} ${text}` : text;
  }

  private saveSoon(): void {
    this.saving ||= setTimeout(() => {
      this.saving = 0;
      this.services.store.update(this.reply);
    }, SAVE_MS);
  }
}
