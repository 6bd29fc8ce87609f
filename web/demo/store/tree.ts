import type { Message } from "./database";

/** A chat's messages. One whose parent is gone counts as a first message, so that it can still be reached. */
export class Tree {
  private readonly byId: Map<string, Message>;
  private readonly children: Map<string | null, Message[]>;

  constructor(messages: Message[]) {
    this.byId = new Map(messages.map((message) => [message.id, message]));
    const oldestFirst = messages.toSorted((a, b) => a.created - b.created);
    this.children = Map.groupBy(oldestFirst, (message) => this.parentOf(message)?.id ?? null);
  }

  get(id: string): Message | undefined {
    return this.byId.get(id);
  }

  /** Oldest first, and with the message itself. */
  versionsOf(message: Message): Message[] {
    return this.children.get(this.parentOf(message)?.id ?? null) ?? [];
  }

  /** The conversation that passes through a message, and from there takes the newest version of each turn. */
  branch(through?: string): Message[] {
    const earlier = new Set<Message>();
    for (let at = this.byId.get(through ?? ""); at && !earlier.has(at); at = this.parentOf(at)) earlier.add(at);
    const branch = [...earlier].reverse();
    for (;;) {
      const next = this.children.get(branch.at(-1)?.id ?? null)?.at(-1);
      if (!next || earlier.has(next)) return branch;
      branch.push(next);
    }
  }

  /** Each message after its parent. Any that follow each other in a circle are left out. */
  parentsFirst(): Message[] {
    const order = [...(this.children.get(null) ?? [])];
    for (const { id } of order) order.push(...(this.children.get(id) ?? []));
    return order;
  }

  private parentOf({ parent }: Message): Message | undefined {
    return parent === null ? undefined : this.byId.get(parent);
  }
}
