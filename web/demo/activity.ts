/** A banner for slow work that belongs to one chat, and shows only while that chat is open. */

import { byId } from "./dom";
import type { Offer } from "./notices";

export interface Activity {
  text: string;
  done?: number;
  total?: number;
  /** With this it is a question, and has no bar. */
  accept?: Offer;
  decline?: Offer;
}

/** What slow work is given, to tell of itself and to be stopped by. */
export interface Job {
  signal: AbortSignal;
  show(activity: Activity): void;
}

export class Activities {
  private readonly byChat = new Map<string, Activity>();
  private chat = "";

  constructor(private readonly banner: "reading" | "searching") {}

  open(chat: string): void {
    this.chat = chat;
    this.draw();
  }

  /** With no activity, the chat's has ended. */
  set(chat: string, activity?: Activity): void {
    if (activity) this.byChat.set(chat, activity);
    else this.byChat.delete(chat);
    if (chat === this.chat) this.draw();
  }

  private draw(): void {
    const banner = byId<HTMLElement>(this.banner);
    const activity = this.byChat.get(this.chat);
    if (!activity && banner.contains(document.activeElement)) byId("message").focus();
    banner.hidden = !activity;
    if (!activity) return;
    const { text, done = 0, total, accept, decline } = activity;
    // A screen reader is told of a question, and not of each step of progress.
    Object.assign(byId(`${this.banner}-text`), { ariaLive: accept ? "polite" : "off", textContent: text });
    const bar = byId<HTMLProgressElement>(`${this.banner}-bar`);
    bar.hidden = Boolean(accept);
    if (total) bar.value = done / total;
    else bar.removeAttribute("value");
    for (const [kind, offer] of [[".primary", accept] as const, [".quiet", decline] as const]) {
      const properties = { hidden: !offer, textContent: offer?.label, onclick: () => offer?.act() };
      Object.assign(banner.querySelector(kind) ?? {}, properties);
    }
  }
}
