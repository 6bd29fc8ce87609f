/** One answer, from the wait for a model to its last stored word. It does not depend on what the page shows. */

import type { Model, Message as Turn, Usage } from "../client/index";
import { messageOf } from "../errors";
import type { Activity } from "./activity";
import type { EncoderSlot } from "./documents/encoder";
import { fitsContext, withFiles } from "./documents/prompt";
import type { Tray } from "./documents/tray";
import { clearProblems, showProblem } from "./notices";
import type { Settings } from "./settings";
import type { ModelSlot } from "./slot";
import { showSpeed } from "./status";
import type { Message } from "./store/database";
import { stateName } from "./store/states";
import type { Store } from "./store/store";

const SAVE_MS = 250; // a crash costs this much of an answer at most
const DECLINED =
  "Not answered, because the files are too long to read without the encoder. " +
  "Regenerate offers it again; or remove a file, or raise the context in Settings.";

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
      if (turns) await Promise.race([this.stream(model, turns), stopped]);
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
    const { settings, tray, encoders } = this.services;
    const { signal } = this.stopping;
    const turns = turnsOf(history);
    if (settings.system) turns.unshift({ role: "system", content: settings.system });
    const files = await tray.filesOf(this.reply.chat);
    if (files.length === 0) return turns;
    const show = (activity: Activity) => signal.aborted || this.onActivity(activity);
    const fits = (tried: Turn[]) => fitsContext(model, tried, { ...settings.answering(model.info.sampling), signal });
    const prompt = await withFiles(turns, files, fits, encoders, { signal, show });
    signal.throwIfAborted();
    this.reply.sources = prompt?.sources;
    this.onGrowth();
    return prompt?.turns;
  }

  private async stream(model: Model, messages: Turn[]): Promise<void> {
    const { reply } = this;
    const { settings } = this.services;
    let truncation = "";
    const pieces = model.chat(messages, {
      ...settings.answering(model.info.sampling),
      ...{ savedAs: stateName(reply.chat) },
      signal: this.stopping.signal,
      onPrompt: ({ tokens, notice }) => {
        truncation = notice ?? "";
        Object.assign(reply, { tokens, notice: notice ?? undefined });
      },
    });
    for await (const { text, tokens, notice, usage, finishReason } of pieces) {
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
    const text = `The answer failed: ${messageOf(error)}`;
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

/** Templates want turns to alternate. So a question with no answer joins the next, or is left out if it failed. */
function turnsOf(history: Message[]): Turn[] {
  const turns: Turn[] = [];
  for (const { role, content, ending } of history) {
    const last = turns.at(-1);
    if (role === "user" && last?.role === "user") last.content += `\n\n${content}`;
    else if (content) turns.push({ role, content });
    else if (ending === "failed") turns.pop();
  }
  return turns;
}
