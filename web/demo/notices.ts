/** The two banners above the box: a problem, and a confirmation. */

import { messageOf } from "../errors";
import { byId } from "./dom";

/** A problem lasts until it is dismissed, or until the same kind of thing is tried again. */
type Topic = "answer" | "attach" | "import" | "model" | "page" | "pictures" | "storage";

export interface Offer {
  label: string;
  act(): unknown;
}

const problems = new Map<Topic, { text: string; offer?: Offer }>();

byId("dismiss").onclick = () => clearProblems(...[...problems.keys()].slice(-1));
byId("dismiss-note").onclick = () => showNote(null);

export function showProblem(topic: Topic, text: string, offer?: Offer): void {
  problems.delete(topic);
  problems.set(topic, { text, offer });
  drawLatestProblem();
}

export function clearProblems(...topics: Topic[]): void {
  if (topics.filter((topic) => problems.delete(topic)).length > 0) drawLatestProblem();
}

export function showNote(text: string | null, offer?: Offer): void {
  draw("note", text, offer);
}

export function causeOf(error: unknown): string {
  return (error as Error)?.name === "QuotaExceededError" ? "the browser's storage is full" : messageOf(error);
}

function drawLatestProblem(): void {
  const latest = [...problems.values()].at(-1);
  draw("problem", latest?.text ?? null, latest?.offer);
}

function draw(banner: string, text: string | null, offer?: Offer): void {
  byId(banner).hidden = text === null;
  byId(`${banner}-text`).textContent = text;
  Object.assign(byId(`${banner}-offer`), { hidden: !offer, textContent: offer?.label, onclick: () => offer?.act() });
}
