/** The page's elements. Text reaches them only as text nodes, so markup from a user or a model never runs. */

import type { Info, LoadProgress, Usage } from "../client/index";

const FOLLOW_MARGIN_PX = 48; // a reader this near the end is following the answer

function element<T extends HTMLElement>(id: string): T {
  return document.getElementById(id) as T;
}

export const controls = {
  composer: element<HTMLFormElement>("composer"),
  message: element<HTMLTextAreaElement>("message"),
  send: element<HTMLButtonElement>("send"),
  stop: element<HTMLButtonElement>("stop"),
  newChat: element<HTMLButtonElement>("new-chat"),
  reload: element<HTMLButtonElement>("reload"),
};
const transcript = element("transcript");
const status = element("status");
const progressBar = element<HTMLProgressElement>("progress");

export function showState(state: "loading" | "ready" | "answering" | "unloaded"): void {
  controls.send.disabled = state !== "ready";
  controls.stop.disabled = state !== "answering";
  controls.reload.hidden = state !== "unloaded";
  progressBar.hidden = state !== "loading";
  if (state === "unloaded") status.textContent = "No model is loaded";
}

export function showModelName(name: string): void {
  element("model-name").textContent = name;
}

export function showProblem(text: string | null): void {
  element("problem").hidden = text === null;
  element("problem-text").textContent = text;
}

export function showProgress({ stage, done, total }: LoadProgress): void {
  if (total > 0) progressBar.value = done / total;
  else progressBar.removeAttribute("value");
  status.textContent = total > 0 ? `${stage}: ${Math.floor((100 * done) / total)}%` : stage;
}

export function showStatus({ backend, adapter, precision }: Info, usage?: Usage): void {
  const parts = [backend, adapter, precision];
  // The first token comes out of the prefill.
  if (usage && usage.completionTokens > 1 && usage.decodeS > 0) {
    parts.push(`${((usage.completionTokens - 1) / usage.decodeS).toFixed(1)} tokens/s`);
  }
  status.textContent = parts.join(" · ");
}

export function addParagraph(kind: "user" | "assistant" | "notice", text = ""): HTMLElement {
  const paragraph = Object.assign(document.createElement("p"), { className: kind, textContent: text });
  transcript.append(paragraph);
  transcript.scrollTop = transcript.scrollHeight;
  return paragraph;
}

export function extendParagraph(paragraph: HTMLElement, text: string): void {
  const following = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < FOLLOW_MARGIN_PX;
  paragraph.append(text);
  if (following) transcript.scrollTop = transcript.scrollHeight;
}

export function clearTranscript(): void {
  transcript.replaceChildren();
}
