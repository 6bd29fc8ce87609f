/** The chat page. */

import { type LoadOptions, load, type Message, type Model } from "../client/index";
import { messageOf } from "../executor/errors";
import * as view from "./view";

interface Settings extends Pick<LoadOptions, "backend" | "context" | "precision"> {
  model: string;
  name: string;
  temperature?: number;
}

const { controls } = view;
const { model: url, name, temperature, ...loadOptions }: Settings = await (await fetch("settings.json")).json();

let model: Model | undefined;
let chat: Message[] = [];
let answering: AbortController | undefined;

async function loadModel(): Promise<void> {
  view.showProblem(null);
  view.showState("loading");
  try {
    model = await load(url, { ...loadOptions, onProgress: view.showProgress });
    view.showStatus(model.info);
  } catch (error) {
    view.showProblem(`The model did not load: ${messageOf(error)}`);
  }
  view.showState(model ? "ready" : "unloaded");
}

async function answer(loaded: Model, text: string, signal: AbortSignal): Promise<void> {
  const turns = chat; // "New chat" replaces the list, and this answer must not land in the new one
  const question = { role: "user", content: text };
  const reply = { role: "assistant", content: "" };
  const asked = view.addParagraph("user", text);
  const answered = view.addParagraph("assistant");
  try {
    for await (const piece of loaded.chat([...turns, question], { temperature, truncate: true, signal })) {
      reply.content += piece.text;
      if (piece.text) view.extendParagraph(answered, piece.text);
      if (piece.notice) view.addParagraph("notice", piece.notice);
      if (piece.usage) view.showStatus(loaded.info, piece.usage);
    }
  } catch (error) {
    if (!signal.aborted) showFailure(error);
  }
  if (reply.content) {
    turns.push(question, reply);
  } else {
    // Templates want turns to alternate, so a question with no answer goes back in the box.
    asked.remove();
    answered.remove();
    if (turns === chat) controls.message.value ||= text;
  }
}

function showFailure(error: unknown): void {
  view.showProblem(`The answer failed: ${messageOf(error)}`);
  if (error instanceof Error && error.name === "ContextError") return; // the message is at fault, not the model
  model?.close();
  model = undefined;
}

controls.composer.addEventListener("submit", async (event) => {
  event.preventDefault();
  const text = controls.message.value.trim();
  if (!model || answering || !text) return;
  controls.message.value = "";
  view.showProblem(null);
  view.showState("answering");
  answering = new AbortController();
  await answer(model, text, answering.signal);
  answering = undefined;
  view.showState(model ? "ready" : "unloaded");
  controls.message.focus();
});

controls.message.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  controls.composer.requestSubmit();
});

controls.stop.addEventListener("click", () => answering?.abort());
controls.reload.addEventListener("click", loadModel);
controls.newChat.addEventListener("click", () => {
  answering?.abort();
  chat = [];
  view.clearTranscript();
  if (model) view.showProblem(null);
  controls.message.focus();
});

view.showModelName(name);
controls.message.focus();
await loadModel();
