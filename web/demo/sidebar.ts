/** The list of chats. At a phone's width it is a drawer. */

import { messageOf } from "../errors";
import { type Chat, deleteChat, exportChats, importChats, storedChats } from "./chats";
import type { Conversation } from "./conversation";
import { button, byId, chooseFiles, make } from "./dom";
import { showProblem } from "./status";

const TITLE_LENGTH = 60;

const sidebar = byId<HTMLElement>("sidebar");
const toggle = byId("toggle-sidebar");

export function setUpSidebar(conversation: Conversation): void {
  const draw = () => byId("chat-list").replaceChildren(...storedChats().map((chat) => item(chat, conversation)));
  conversation.onChange = draw;
  draw();

  toggle.onclick = () => setOpen(toggle.ariaExpanded !== "true");
  byId("scroller").addEventListener("click", () => setOpen(false));
  byId("new-chat").addEventListener("click", () => setOpen(false));
  sidebar.onkeydown = ({ key }) => void (key === "Escape" && setOpen(false));

  byId("export").onclick = () => {
    // The open chat is taken from memory, so it is exported even when storage has no room for it.
    const { chat } = conversation;
    const chats = [chat, ...storedChats().filter(({ id }) => id !== chat.id)].filter(({ messages }) => messages.length);
    make("a", { href: URL.createObjectURL(exportChats(chats)), download: "webgguf-chats.json" }).click();
  };
  chooseFiles(byId("import"), byId("import-file"), async (file) => {
    await importChats(file).catch((error) => showProblem(`The chats were not imported: ${messageOf(error)}`));
    conversation.catchUp();
  });
}

function item(chat: Chat, conversation: Conversation): HTMLElement {
  const title = chat.messages[0]?.content.slice(0, TITLE_LENGTH) || "Untitled";
  const open = () => {
    setOpen(false);
    conversation.open(chat.id);
  };
  const remove = async () => {
    if (!confirm(`Delete "${title}"?`)) return;
    if (chat.id === conversation.chat.id) await conversation.open();
    deleteChat(chat);
    conversation.onChange();
  };
  return make(
    "li",
    {},
    button(title, open, { className: "quiet title", ariaCurrent: String(chat.id === conversation.chat.id) }),
    button("×", remove, { className: "quiet delete", ariaLabel: `Delete ${title}` }),
  );
}

function setOpen(open: boolean): void {
  if (!open && sidebar.classList.contains("open")) toggle.focus();
  sidebar.classList.toggle("open", open);
  toggle.ariaExpanded = String(open);
  if (open) sidebar.querySelector("button")?.focus();
}
