/** The open chat, and the answer that is being written into it. */

import type { Model } from "../client/index";
import { messageOf } from "../errors";
import { type Chat, newChat, storeChat, storedChats, type Turn } from "./chats";
import { byId } from "./dom";
import type { Settings } from "./settings";
import type { ModelSlot } from "./slot";
import { showProblem, showSpeed } from "./status";
import { Transcript } from "./transcript";

const OPEN_CHAT_KEY = "webgguf/open-chat";

export class Conversation {
  chat: Chat = storedChat(sessionStorage.getItem(OPEN_CHAT_KEY)) ?? newChat();
  onChange = () => {};
  private answering?: { stop: AbortController; ended: Promise<unknown> };
  private readonly transcript = new Transcript({
    edit: (index, content) => this.respond([...this.chat.messages.slice(0, index), { role: "user", content }]),
    regenerate: (index) => this.respond(this.chat.messages.slice(0, index)),
  });

  constructor(
    private readonly slot: ModelSlot,
    private readonly settings: Settings,
  ) {
    this.transcript.show(this.chat.messages);
    addEventListener("storage", () => this.catchUp());
    // A hidden page may be discarded without another event.
    document.addEventListener(
      "visibilitychange",
      () => this.answering && this.chat.messages.at(-1)?.content && this.save(),
    );
  }

  get busy(): boolean {
    return Boolean(this.answering);
  }

  /** Resolves to whether the question got an answer. */
  ask(content: string): Promise<boolean> {
    return this.respond([...this.chat.messages, { role: "user", content }]);
  }

  async stop(): Promise<void> {
    this.answering?.stop.abort();
    await this.answering?.ended;
  }

  /** With no id, starts a new chat. */
  async open(id?: string): Promise<void> {
    await this.stop();
    this.chat = storedChat(id) ?? newChat();
    sessionStorage.setItem(OPEN_CHAT_KEY, this.chat.id);
    this.transcript.show(this.chat.messages);
    this.onChange();
    byId("message").focus();
  }

  /** Shows what another tab, or an import, has stored. */
  catchUp(): void {
    const stored = storedChat(this.chat.id);
    if (!this.answering && stored && stored.updated > this.chat.updated) {
      this.chat = stored;
      this.transcript.show(stored.messages);
    }
    this.onChange();
  }

  private async respond(messages: Turn[]): Promise<boolean> {
    if (this.answering) return false;
    const stop = new AbortController();
    const ended = this.writeAnswer(messages, stop.signal).finally(() => this.setAnswering(undefined));
    this.setAnswering({ stop, ended });
    return ended;
  }

  private async writeAnswer(messages: Turn[], signal: AbortSignal): Promise<boolean> {
    const before = this.chat.messages;
    const reply: Turn = { role: "assistant", content: "" };
    this.chat.messages = [...messages, reply];
    this.transcript.show(this.chat.messages);

    const stopped = new Promise<undefined>((resolve) => signal.addEventListener("abort", () => resolve(undefined)));
    const loading = this.slot.model;
    const model = await Promise.race([loading, stopped]);
    try {
      if (model) await this.stream(model, messages, reply, signal);
      else if (!signal.aborted && byId("problem").hidden) byId("open-picker").click();
    } catch (error) {
      if (!signal.aborted && loading === this.slot.model) this.fail(error);
    }

    const answered = Boolean(reply.content || reply.notice);
    if (answered) {
      this.save();
    } else {
      this.chat.messages = before; // templates want turns to alternate
      this.transcript.show(before);
    }
    return answered;
  }

  private async stream(model: Model, turns: Turn[], reply: Turn, signal: AbortSignal): Promise<void> {
    const { system, answering } = this.settings;
    const messages = turns.map(({ role, content }) => ({ role: role as string, content }));
    if (system) messages.unshift({ role: "system", content: system });
    for await (const { text, notice, usage, finishReason } of model.chat(messages, { ...answering, signal })) {
      reply.content += text;
      if (usage) {
        const cutOff = finishReason === "length" ? "The answer reached the length set in Settings." : undefined;
        reply.notice = notice ?? cutOff ?? (reply.content ? undefined : "The model wrote nothing.");
        showSpeed(model.info, usage);
      }
      this.transcript.refreshSoon();
    }
  }

  private fail(error: unknown): void {
    const text = `The answer failed: ${messageOf(error)}`;
    if ((error as Error).name === "DeviceError") this.slot.unload(text);
    else showProblem(text);
  }

  private save(): void {
    this.chat.updated = Date.now();
    try {
      storeChat(this.chat);
      sessionStorage.setItem(OPEN_CHAT_KEY, this.chat.id);
    } catch {
      showProblem("This chat was not saved: the browser's storage is full. Export your chats, then delete some.");
    }
    this.onChange();
  }

  private setAnswering(answering: Conversation["answering"]): void {
    const focused = document.activeElement;
    this.answering = answering;
    this.transcript.setBusy(this.busy);
    byId("send").hidden = this.busy;
    byId("stop").hidden = !this.busy;
    // The control that was used has just gone.
    if ([document.body, byId("send"), byId("stop")].includes(focused as HTMLElement)) byId("message").focus();
  }
}

function storedChat(id?: string | null): Chat | undefined {
  return storedChats().find((chat) => chat.id === id);
}
