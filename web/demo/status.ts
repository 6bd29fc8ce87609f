/** What the page says below the conversation: a load's progress and the status line. */

import type { Info, LoadProgress, Usage } from "../client/index";
import { byId, make } from "./dom";

const STEADY_MS = 1000; // a rate measured over less than this is mostly noise
const STALE_MS = 20_000;

const bar = byId<HTMLProgressElement>("progress");
const shown = { info: undefined as Info | undefined, instead: "", speed: "", tokens: 0 };
let stalling = 0;
let began = { stage: "", done: 0, time: 0 };

export function bytes(count: number): string {
  if (count < 1e6) return `${Math.round(count / 1e3)} kB`;
  return count < 1e9 ? `${Math.round(count / 1e6)} MB` : `${(count / 1e9).toFixed(2)} GB`;
}

/** With no model, `instead` is what the status line says. */
export function showModel(info: Info | undefined, instead = "No model is loaded"): void {
  if (info !== shown.info) shown.speed = "";
  Object.assign(shown, { info, instead });
  drawStatus();
}

export function showSpeed({ completionTokens, decodeS }: Usage): void {
  // The first token comes out of the prefill.
  if (completionTokens > 1 && decodeS > 0) shown.speed = `${((completionTokens - 1) / decodeS).toFixed(1)} tokens/s`;
  drawStatus();
}

export function showContext(tokens: number): void {
  if (tokens === shown.tokens) return;
  shown.tokens = tokens;
  drawStatus();
}

function drawStatus(): void {
  const { info, instead, speed, tokens } = shown;
  const full = info && `context ${Math.min(100, Math.ceil((100 * tokens) / info.context))}% full`;
  byId("status").textContent = info ? [info.backend, speed, full].filter(Boolean).join(" · ") : instead;
  const details = info && {
    Adapter: info.adapter,
    "Chosen because": info.reason,
    Precision: info.precision,
    Context: `${tokens.toLocaleString("en")} of ${info.context.toLocaleString("en")} tokens`,
    Memory: bytes(info.deviceBytes),
  };
  const rows = Object.entries(details ?? {}).filter(([, value]) => value);
  byId("details").replaceChildren(...rows.flatMap(([name, value]) => [make("dt", {}, name), make("dd", {}, value)]));
}

export function showProgress(progress: LoadProgress | null): void {
  clearTimeout(stalling);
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
  // An estimate holds only while bytes come.
  const waiting = `${stage}: ${bytes(done)} of ${bytes(total)}, waiting for more…`;
  if (total) stalling = setTimeout(() => byId("loading-text").replaceChildren(waiting), STALE_MS);
  if (total) bar.value = done / total;
  else bar.removeAttribute("value");
}
