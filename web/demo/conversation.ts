/** The open chat, and the answers that this tab is writing into any chat. */

import { Activities } from "./activity";
import { Answer, type Services } from "./answer";
import { Composer } from "./composer";
import { byId } from "./dom";
import type { UnsentPictures } from "./pictures/unsent";
import { showContext } from "./status";
import { readAttachments } from "./store/attachments";
import { type Message, newId, type Question } from "./store/database";
import type { Change } from "./store/store";
import { Tree } from "./store/tree";
import { Transcript } from "./transcript";

const OPEN_CHAT_KEY = "webgguf/open-chat";
const NEW_CHAT = ""; // it gets an id with its first message or file

export class Conversation {
  id = NEW_CHAT;
  /** Another chat is open, or an answer has begun or ended. */
  onChange = () => {};
  /** The id that a new chat will get. */
  private nextId = newId();
  private readonly searches = new Activities("searching");
  private tree = new Tree([]);
  private branch: Message[] = [];
  private work: Promise<unknown> = Promise.resolve();
  private readonly answers = new Map<string, Answer>();
  private readonly composer: Composer;
  private readonly transcript = new Transcript({
    edit: ({ parent }, question) => this.respond(() => parent, question),
    regenerate: ({ parent }) => this.respond(() => parent),
    choose: ({ chat, id }) => this.choose(chat, id),
  });

  constructor(
    private readonly services: Services,
    drafts: Map<string, string>,
    pictures: UnsentPictures,
  ) {
    this.composer = new Composer(services.store, drafts, pictures, {
      send: (question) => this.respond((branch) => branch.at(-1)?.id ?? null, question),
      stop: () => this.answers.get(this.id)?.stop(),
    });
    services.store.listen((change) => this.hear(change));
    // A hidden page may be discarded without another event.
    document.addEventListener("visibilitychange", () => {
      for (const { reply } of this.answers.values()) services.store.update(reply);
    });
  }

  isAnswering(chat: string): boolean {
    return this.answers.has(chat);
  }

  /** Opens the chat that this tab had before a reload. */
  async resume(): Promise<void> {
    await this.open(sessionStorage.getItem(OPEN_CHAT_KEY) ?? NEW_CHAT);
    this.composer.enable();
  }

  /** With no id, starts a new chat. */
  open(id = NEW_CHAT): Promise<void> {
    if (id !== this.id) {
      this.transcript.clear(id !== NEW_CHAT);
      this.services.tray.show([]);
      this.nextId = newId();
    }
    this.setId(id);
    this.composer.show(id);
    return this.reload();
  }

  attach(files: File[]): void {
    const chat = this.id || this.nextId;
    this.services.tray.add(chat, files, () => {
      if (this.id !== NEW_CHAT || chat !== this.nextId) return;
      this.composer.carryTo(chat);
      this.setId(chat);
      this.reload();
    });
    byId("message").focus();
  }

  private setId(id: string): void {
    this.id = id;
    this.searches.open(id);
    this.services.tray.activities.open(id || this.nextId);
    sessionStorage.setItem(OPEN_CHAT_KEY, id);
    this.showBusy();
  }

  /** With `asking`, asks that first. Resolves once that is stored, unless the chat is busy. */
  private respond(parentIn: (branch: Message[]) => string | null, asking?: Question): Promise<unknown> | undefined {
    if (this.isAnswering(this.id)) return undefined;
    const chat = this.id || this.nextId;
    const created = Date.now();
    const reply: Message = { chat, id: newId(), parent: null, created, role: "assistant", content: "" };
    reply.ending = "unfinished";
    const answer = new Answer(
      this.services,
      reply,
      () => chat === this.id && this.transcript.refreshSoon(),
      (activity) => this.searches.set(chat, activity),
    );
    this.answers.set(chat, answer);
    if (this.id === NEW_CHAT) this.composer.moveTo(chat);
    this.setId(chat);

    // The branch that is shown is followed on in the store, where another tab may just have added a turn.
    const shown = this.branch.findLast((message) => message.chat === chat)?.id;
    const asked = this.inTurn(async () => {
      const { messages = [], current } = (await this.services.store.read(chat).catch(() => undefined)) ?? {};
      const parent = parentIn(new Tree(messages).branch(shown ?? current));
      const question: Message[] = asking ? [{ chat, id: newId(), parent, created, role: "user", ...said(asking) }] : [];
      reply.parent = question[0]?.id ?? parent;
      await this.services.store.add(...question, reply);
      if (chat === this.id) this.transcript.follow();
      return new Tree([...messages, ...question, reply]).branch(reply.id);
    });
    asked
      .then((history) => answer.write(history))
      .finally(async () => {
        await this.reload().catch(() => {}); // while the answer's own copy still stands in for the stored one
        this.answers.delete(chat);
        this.showBusy();
      });
    return asked;
  }

  private async choose(chat: string, current: string): Promise<void> {
    this.branch = this.tree.branch(current);
    this.draw();
    await this.services.store.change(chat, { current: this.branch.at(-1)?.id });
  }

  private hear(change: Change): void {
    if (change.kind === "deleted") {
      this.answers.get(change.id)?.stop();
      if (change.id === this.id) this.open();
    } else if (change.kind === "chats" && change.ids.includes(this.id)) {
      this.reload();
    } else if (change.kind === "answer" && change.message.chat === this.id) {
      const { message } = change;
      if (this.answers.get(this.id)?.reply.id !== message.id) this.inTurn(async () => this.showGrowth(message));
    }
  }

  /** Of an answer that another tab is writing. */
  private showGrowth(message: Message): void {
    const shown = message.chat === this.id && this.tree.get(message.id);
    if (!shown) return;
    Object.assign(shown, message);
    this.draw();
  }

  private reload(): Promise<void> {
    return this.inTurn(async () => {
      const { id } = this;
      const [chat, files = []] =
        id === NEW_CHAT ? [] : await Promise.all([this.services.store.read(id), readAttachments(id)]);
      if (id !== this.id) return;
      if (id !== NEW_CHAT && !chat && !this.isAnswering(id)) return void this.open(); // it is gone
      const { messages = [], current } = chat ?? {};
      this.services.tray.show(files);
      const live = this.answers.get(id)?.reply;
      this.tree = new Tree(messages.map((message) => (message.id === live?.id ? live : message)));
      this.branch = this.tree.branch(current);
      this.draw();
    });
  }

  private draw(): void {
    this.transcript.show(this.branch, this.tree);
    showContext(this.branch.findLast(({ tokens }) => tokens)?.tokens ?? 0);
  }

  private showBusy(): void {
    const answer = this.answers.get(this.id);
    this.transcript.setWriting(answer?.reply.id);
    this.composer.setBusy(Boolean(answer));
    this.onChange();
  }

  /** One at a time, so that a slow read never paints over a later change. */
  private inTurn<T>(task: () => Promise<T>): Promise<T> {
    const done = this.work.then(task);
    this.work = done.catch(() => {});
    return done;
  }
}

/** A message with no pictures has no field for them. */
function said({ content, pictures }: Question): Question {
  return pictures?.length ? { content, pictures } : { content };
}
