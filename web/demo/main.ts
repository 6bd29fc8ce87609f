/** The chat page. */

import { messageOf } from "../errors";
import { startServiceWorker } from "../offline/register";
import { Conversation } from "./conversation";
import { byId, submitOnEnter } from "./dom";
import { Picker } from "./picker";
import { Settings, type Site } from "./settings";
import { setUpSidebar } from "./sidebar";
import { ModelSlot } from "./slot";
import { showProblem } from "./status";

const LAST_MODEL_KEY = "webgguf/last-model";

addEventListener("error", ({ message }) => showProblem(`Something went wrong: ${message}`));
addEventListener("unhandledrejection", ({ reason }) => showProblem(`Something went wrong: ${messageOf(reason)}`));
byId("dismiss").onclick = () => showProblem(null);

await startServiceWorker();
const site: Site = await (await fetch("settings.json")).json();
const settings = new Settings(site);
const slot = new ModelSlot(settings);

// A site that names a model opens with it, so there another choice lasts only as long as the tab.
const choices = site.model ? sessionStorage : localStorage;
const picker = new Picker(settings, site.hub, (source) => {
  slot.load(source);
  if (typeof source === "string") choices.setItem(LAST_MODEL_KEY, source);
  else choices.removeItem(LAST_MODEL_KEY);
  navigator.storage?.persist(); // asks the browser not to evict what is about to be downloaded
});
const first = choices.getItem(LAST_MODEL_KEY) ?? site.model;
if (first) slot.load(new URL(first, location.href).href);

const conversation = new Conversation(slot, settings);
setUpSidebar(conversation);
byId("open-settings").onclick = () => settings.edit(() => slot.load());
byId("new-chat").onclick = () => conversation.open();
byId("stop").onclick = () => conversation.stop();

const box = byId<HTMLTextAreaElement>("message");
function setText(text: string): void {
  if (box.value !== text) box.value = text;
  box.style.height = "auto";
  box.style.height = `${box.scrollHeight}px`;
}
box.oninput = () => setText(box.value);
submitOnEnter(box);
byId("composer").onsubmit = async (event) => {
  event.preventDefault();
  const text = box.value.trim();
  if (!text || conversation.busy) return;
  setText("");
  if (byId("reload").hidden) showProblem(null);
  if (!(await conversation.ask(text))) setText(box.value || text);
};

box.disabled = byId("send").disabled = false;
box.focus();
if (!first) picker.open();
