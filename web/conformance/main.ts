/** The conformance page. With `#relay=…` it runs at once and posts its events to `webgguf conform` instead. */

import { messageOf } from "../errors";
import type { Finished, Settings, SuiteEvent } from "./protocol";
import { makeReport, runSuite } from "./run";

function element<T extends HTMLElement>(selector: string): T {
  const found = document.querySelector<T>(selector);
  if (!found) throw new Error(`the page lacks ${selector}`);
  return found;
}

const form = element<HTMLFormElement>("form");
const run = element<HTMLButtonElement>("#run");
const cancel = element<HTMLButtonElement>("#cancel");
const progress = element<HTMLProgressElement>("progress");
const status = element("output");
const downloads = element("#downloads");
const report = element("#report");

async function runFromForm(): Promise<void> {
  const fields = new FormData(form);
  const file = fields.get("model") as File;
  const settings: Settings = {
    patterns: String(fields.get("patterns")).split(/\s+/).filter(Boolean),
    full: fields.has("full"),
    defaultLimits: fields.has("defaultLimits"),
  };
  const events = await collectEvents(settings, file.name ? file : undefined);
  const ending = events.at(-1);
  if (ending?.status !== "unavailable" && !events.some((event) => event.planned)) {
    if (ending?.status !== "interrupted") throw new Error(ending?.problem);
    status.textContent = "Cancelled.";
    return;
  }

  status.textContent = "Writing the report…";
  const flags = ["--backend", "webgpu", ...(settings.defaultLimits ? ["--default-limits"] : [])];
  show(await makeReport(flags, events));
}

async function collectEvents(settings: Settings, model: File | undefined): Promise<SuiteEvent[]> {
  const events: SuiteEvent[] = [];
  const stop = new AbortController();
  const onEvent = (event: SuiteEvent) => {
    events.push(event);
    if (event.planned) progress.max = event.planned;
    if (event.running) {
      progress.value += 1;
      status.textContent = `Running ${event.running}`;
    }
  };
  progress.removeAttribute("value");
  status.textContent = "Starting…";
  cancel.onclick = () => stop.abort();
  cancel.hidden = false;
  await runSuite(settings, model, onEvent, stop.signal).finally(() => {
    cancel.hidden = true;
  });
  return events;
}

function show({ json, html, verdict }: Finished): void {
  for (const [selector, text, type] of [
    ["#json", json, "application/json"],
    ["#html", html, "text/html"],
  ] as const) {
    const link = element<HTMLAnchorElement>(selector);
    URL.revokeObjectURL(link.href);
    link.href = URL.createObjectURL(new Blob([text], { type }));
  }
  downloads.hidden = false;
  status.textContent = `${verdict.headline} ${verdict.totals}`;
  report.append(frameOf(html));
}

/** A new frame each time, since Chromium leaves blank one that was given its document while hidden. */
function frameOf(html: string): HTMLIFrameElement {
  const frame = Object.assign(document.createElement("iframe"), { title: "Report", srcdoc: html });
  frame.sandbox.add("allow-same-origin"); // to be measured; it still runs no script
  frame.onload = () => {
    const root = frame.contentDocument?.documentElement;
    if (!root) return;
    root.classList.add("framed");
    new ResizeObserver(() => frame.setAttribute("height", String(root.offsetHeight + 1))).observe(root);
  };
  return frame;
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  run.disabled = downloads.hidden = true;
  progress.hidden = false;
  report.replaceChildren();
  await runFromForm().catch((cause) => {
    status.textContent = `The suite could not run: ${messageOf(cause)}`;
  });
  run.disabled = false;
  progress.hidden = true;
});

const relay = new URLSearchParams(location.hash.slice(1)).get("relay");
element("main").hidden = Boolean(relay); // Chromium aborts if it must draw text on a host with no fonts
if (relay) {
  const route = `conformance/${encodeURIComponent(relay)}`;
  const { settings, model } = await (await fetch(route)).json();
  let sent: Promise<unknown> = Promise.resolve();
  await runSuite(settings, model ?? undefined, (event) => {
    sent = sent.then(() => fetch(route, { method: "POST", body: JSON.stringify(event) }));
  });
}
