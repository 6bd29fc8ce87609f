/** What the model is told of a chat. */

import type { ContentPart, Message as ModelMessage } from "../client/index";
import type { Message, Picture } from "./store/database";

export interface Turn {
  role: string;
  content: string;
  pictures?: Picture[];
}

/** Templates want turns to alternate. So a question with no answer joins the next, or is left out if it failed. */
export function turnsOf(history: Message[]): Turn[] {
  const turns: Turn[] = [];
  for (const { role, content, ending, pictures = [] } of history) {
    const last = turns.at(-1);
    if (role === "user" && last?.role === "user") {
      last.content = [last.content, content].filter(Boolean).join("\n\n");
      last.pictures = [...(last.pictures ?? []), ...pictures];
    } else if (content || pictures.length > 0) turns.push({ role, content, pictures });
    else if (ending === "failed") turns.pop();
  }
  return turns;
}

/** Models are trained with pictures before the words about them. */
export function messagesOf(turns: Turn[]): ModelMessage[] {
  return turns.map(({ role, content, pictures = [] }) => {
    const images = pictures.map(({ file }): ContentPart => ({ type: "image", image: file }));
    return { role, content: images.length > 0 ? [...images, { type: "text", text: content }] : content };
  });
}
