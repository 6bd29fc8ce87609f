/** The list of chats. At a phone's width it is a drawer. */

import type { Conversation } from "./conversation";
import { button, byId, chooseFiles, make } from "./dom";
import { causeOf, clearProblems, showNote, showProblem } from "./notices";
import type { Chat, WholeChat } from "./store/database";
import { exportFile, readExport } from "./store/exchange";
import type { Store } from "./store/store";

const PAGE = 50; // chats listed at first

const sidebar = byId<HTMLElement>("sidebar");
const list = byId<HTMLElement>("chat-list");
const search = byId<HTMLInputElement>("search");
const toggle = byId("toggle-sidebar");

export class Sidebar {
  private listed = PAGE;
  private draws = 0;
  private items = new Map<string, { title: string; element: HTMLElement }>();
  /** Read at a search's first letter, and kept until a chat changes. */
  private searched?: Promise<WholeChat[]>;
  private readonly deleted: WholeChat[] = [];

  constructor(
    private readonly store: Store,
    private readonly conversation: Conversation,
  ) {
    conversation.onChange = () => this.mark();
    store.listen(({ kind }) => {
      if (kind === "draft" || kind === "unsent" || kind === "settings") return;
      this.searched = undefined;
      if (kind !== "answer") this.draw();
    });
    search.oninput = () => this.draw();
    byId("more-chats").onclick = () => {
      this.listed += PAGE;
      this.draw();
    };
    byId("export").onclick = async () => {
      const href = URL.createObjectURL(await exportFile(await store.readAllWithFiles()));
      make("a", { href, download: "webgguf-chats.json" }).click();
    };
    chooseFiles(byId("import"), byId("import-file"), (file) => this.import(file));

    toggle.onclick = () => setOpen(toggle.ariaExpanded !== "true");
    byId("scroller").addEventListener("click", () => setOpen(false));
    byId("new-chat").addEventListener("click", () => setOpen(false));
    sidebar.onkeydown = ({ key }) => void (key === "Escape" && setOpen(false));
    this.draw();
  }

  private async draw(): Promise<void> {
    const draw = ++this.draws;
    const chats = await this.matching(search.value.trim().toLowerCase());
    if (draw !== this.draws) return;
    const before = this.items;
    const focusedAt = [...list.children].findIndex((item) => item.contains(document.activeElement));
    this.items = new Map(
      chats.slice(0, this.listed).map((chat) => {
        const kept = before.get(chat.id);
        return [chat.id, kept?.title === chat.title ? kept : { title: chat.title, element: this.item(chat) }];
      }),
    );
    for (const [id, item] of before) if (this.items.get(id) !== item) item.element.remove();
    // An item that stays in its place keeps the focus, and a name that is being typed.
    [...this.items.values()].forEach(({ element }, index) => {
      if (list.children[index] !== element) list.insertBefore(element, list.children[index] ?? null);
    });
    if (focusedAt >= 0 && document.activeElement === document.body) {
      (list.children[focusedAt]?.querySelector("button") ?? search).focus();
    }
    byId("more-chats").hidden = chats.length <= this.listed;
    byId("no-match").hidden = chats.length > 0 || !search.value.trim();
    this.mark();
  }

  private async matching(query: string): Promise<Chat[]> {
    if (!query) return this.store.chats();
    const has = (text: string) => text.toLowerCase().includes(query);
    this.searched ??= this.store.readAll();
    return (await this.searched).filter(({ title, messages }) => has(title) || messages.some((m) => has(m.content)));
  }

  private mark(): void {
    for (const [id, { element }] of this.items) {
      element.querySelector(".title")?.setAttribute("aria-current", String(id === this.conversation.id));
      element.classList.toggle("answering", this.conversation.isAnswering(id));
    }
  }

  private item(chat: Chat): HTMLElement {
    const { id, title } = chat;
    const open = () => {
      setOpen(false);
      this.conversation.open(id);
    };
    const item: HTMLElement = make(
      "li",
      {},
      button(title, open, { className: "quiet title", dir: "auto" }),
      button("✎", () => this.rename(chat, item), { className: "quiet tool", ariaLabel: `Rename ${title}` }),
      button("×", () => this.delete(id), { className: "quiet tool", ariaLabel: `Delete ${title}` }),
    );
    return item;
  }

  private rename({ id, title }: Chat, item: HTMLElement): void {
    const buttons = [...item.children] as HTMLElement[];
    const field = make("input", { value: title, ariaLabel: "Name of the chat", dir: "auto" });
    field.onblur = () => {
      field.onblur = null;
      item.replaceChildren(...buttons);
      const name = field.value.trim();
      if (name && name !== title) this.store.change(id, { title: name });
    };
    field.onkeydown = (event) => {
      if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
      event.preventDefault();
      event.stopPropagation();
      if (event.key === "Escape") field.value = title;
      field.blur();
      buttons[0]?.focus();
    };
    item.replaceChildren(field);
    field.focus();
    field.select();
  }

  private async delete(id: string): Promise<void> {
    const chat = await this.store.delete(id);
    if (chat) this.deleted.push(chat);
    setOpen(false); // the drawer would hide Undo
    this.offerUndo();
  }

  /** Each undo offers the delete before it. */
  private offerUndo(): void {
    const chat = this.deleted.at(-1);
    const act = async () => {
      await this.store.merge(chat ? [chat] : []);
      if (this.deleted.at(-1) === chat) this.deleted.pop();
      this.offerUndo();
    };
    showNote(chat ? `Deleted "${chat.title}".` : null, { label: "Undo", act });
  }

  async import(file: File): Promise<void> {
    setOpen(false);
    clearProblems("import");
    showNote(null);
    try {
      const chats = await readExport(file);
      await this.store.merge(chats);
      showNote(`Imported ${chats.length} ${chats.length === 1 ? "chat" : "chats"}.`);
    } catch (error) {
      showProblem("import", `The chats were not imported: ${causeOf(error)}`);
    }
  }
}

function setOpen(open: boolean): void {
  if (!open && sidebar.classList.contains("open")) toggle.focus();
  sidebar.classList.toggle("open", open);
  toggle.ariaExpanded = String(open);
  if (open) sidebar.querySelector<HTMLElement>(".title, #export")?.focus();
}
