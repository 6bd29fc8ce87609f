/** What the page says below the conversation: problems, a load's progress and the status line. */

import type { Info, LoadProgress, Usage } from "../client/index";
import { byId } from "./dom";

const STEADY_MS = 1000; // a rate measured over less than this is mostly noise

const bar = byId<HTMLProgressElement>("progress");
let began = { stage: "", done: 0, time: 0 };

export function bytes(count: number): string {
  if (count < 1e6) return `${Math.round(count / 1e3)} kB`;
  return count < 1e9 ? `${Math.round(count / 1e6)} MB` : `${(count / 1e9).toFixed(2)} GB`;
}

export function showProblem(text: string | null, offerReload = false): void {
  byId("problem").hidden = text === null;
  byId("problem-text").textContent = text;
  byId("reload").hidden = !offerReload;
}

export function showStatus(text: string): void {
  byId("status").textContent = text;
}

export function showSpeed({ backend, adapter, precision, reason }: Info, usage?: Usage): void {
  const parts = [backend, adapter, precision];
  // The first token comes out of the prefill.
  if (usage && usage.completionTokens > 1 && usage.decodeS > 0) {
    parts.push(`${((usage.completionTokens - 1) / usage.decodeS).toFixed(1)} tokens/s`);
  }
  if (reason) parts.push(`chosen because ${reason}`);
  showStatus(parts.join(" · "));
}

export function showProgress(progress: LoadProgress | null): void {
  byId("loading").hidden = !progress;
  if (!progress) return;
  // Once the bytes are in, what is left is the device's work, such as compiling shaders.
  const finished = progress.total > 0 && progress.done === progress.total;
  const { stage, done, total } = finished ? { stage: "Getting ready", done: 0, total: 0 } : progress;
  const time = performance.now();
  if (stage !== began.stage) began = { stage, done, time };
  let text = total ? `${stage}: ${bytes(done)} of ${bytes(total)}` : `${stage}…`;
  if (time - began.time > STEADY_MS && done > began.done && done < total) {
    const seconds = Math.ceil(((total - done) / (done - began.done)) * ((time - began.time) / 1000));
    text += `, ${seconds < 90 ? `${seconds} s` : `${Math.round(seconds / 60)} min`} left`;
  }
  byId("loading-text").textContent = text;
  if (total) bar.value = done / total;
  else bar.removeAttribute("value");
}
