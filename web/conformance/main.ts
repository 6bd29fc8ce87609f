/** The conformance page. With `#relay=…` it runs at once and posts its events to `webgguf conform` instead. */

import { messageOf } from "../errors";
import type { Settings, SuiteEvent } from "./protocol";
import { makeReport, runSuite } from "./run";

function element<T extends HTMLElement>(selector: string): T {
  const found = document.querySelector<T>(selector);
  if (!found) throw new Error(`the page lacks ${selector}`);
  return found;
}

const form = element<HTMLFormElement>("form");
const button = element<HTMLButtonElement>("button");
const progress = element<HTMLProgressElement>("progress");
const status = element("output");
const downloads = element("#downloads");
const frame = element<HTMLIFrameElement>("iframe");

async function runFromForm(): Promise<void> {
  const fields = new FormData(form);
  const file = fields.get("model") as File;
  const settings: Settings = {
    patterns: String(fields.get("patterns")).split(/\s+/).filter(Boolean),
    full: fields.has("full"),
    defaultLimits: fields.has("defaultLimits"),
  };
  const events: SuiteEvent[] = [];
  progress.removeAttribute("value");
  status.textContent = "Starting…";
  await runSuite(settings, file.name ? file : undefined, (event) => {
    events.push(event);
    if (event.planned) progress.max = event.planned;
    if (event.running) {
      progress.value += 1;
      status.textContent = `Running ${event.running}`;
    }
  });

  status.textContent = "Writing the report…";
  const flags = ["--backend", "webgpu", ...(settings.defaultLimits ? ["--default-limits"] : [])];
  const { json, html, failures } = await makeReport(flags, events);
  for (const [link, text, type] of [
    ["#json", json, "application/json"],
    ["#html", html, "text/html"],
  ] as const) {
    element<HTMLAnchorElement>(link).href = URL.createObjectURL(new Blob([text], { type }));
  }
  frame.srcdoc = html;
  downloads.hidden = frame.hidden = false;
  const verdict = failures.length ? `${failures.length} failed.` : "Nothing failed.";
  status.textContent = `Finished. ${events.at(-1)?.problem ?? verdict}`;
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  button.disabled = downloads.hidden = frame.hidden = true;
  progress.hidden = false;
  await runFromForm().catch((cause) => {
    status.textContent = `The suite could not run: ${messageOf(cause)}`;
  });
  button.disabled = false;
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
