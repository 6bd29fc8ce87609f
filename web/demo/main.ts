/** The chat page. */

import { startServiceWorker } from "../offline/register";
import { Conversation } from "./conversation";
import { EncoderSlot } from "./documents/encoder";
import { Tray } from "./documents/tray";
import { byId } from "./dom";
import { takeFiles } from "./incoming";
import { causeOf, clearProblems, showProblem } from "./notices";
import { Picker } from "./picker";
import { UnsentPictures } from "./pictures/unsent";
import { Settings, type Site } from "./settings";
import { Sidebar } from "./sidebar";
import { ModelSlot } from "./slot";
import { migrate } from "./store/migrate";
import { deleteStates } from "./store/states";
import { Store } from "./store/store";

addEventListener("error", ({ message }) => showProblem("page", `Something went wrong: ${message}`));
addEventListener("unhandledrejection", ({ reason }) => showProblem("page", `Something went wrong: ${causeOf(reason)}`));

await startServiceWorker();
const store = new Store();
let trouble = "";
store.onTrouble = (error) => {
  const text = error
    ? `This chat is not saved yet: ${causeOf(error)}. Keep this tab open, and export your chats or delete some.`
    : "";
  if (!text) clearProblems("storage");
  else if (text !== trouble) showProblem("storage", text); // once, and not at each retry
  if (text && !trouble) deleteStates(); // a chat's words matter more than what can be read again
  trouble = text;
};
addEventListener("beforeunload", (event) => trouble && event.preventDefault());
await migrate(store).catch((error) =>
  showProblem("import", `Your earlier chats are safe, but cannot be shown yet: ${causeOf(error)}`),
);

const [site, stored, drafts, unsent] = await Promise.all([
  fetch("settings.json").then((response): Promise<Site> => response.json()),
  store.settings(),
  store.drafts(),
  store.unsent(),
]);
const settings = new Settings(store, stored, site);
const slot = new ModelSlot(settings, site);
const picker = new Picker(settings, site.hub, slot);
slot.onWanted = () => picker.open();
const first = slot.remembered;
slot.load(first);

const encoders = new EncoderSlot(settings, site);
const pictures = new UnsentPictures(store, unsent);
const conversation = new Conversation({ store, slot, settings, encoders, tray: new Tray(store) }, drafts, pictures);
const sidebar = new Sidebar(store, conversation);
takeFiles({
  load: (parts) => picker.choose(parts),
  import: (file) => sidebar.import(file),
  attach: (files) => conversation.attach(files),
  show: (files) => {
    pictures.add(files);
    byId("message").focus();
  },
});
byId("open-settings").onclick = () => settings.edit(slot.model?.info.sampling ?? {}, () => slot.load());
byId("new-chat").onclick = () => conversation.open();
await conversation.resume();
if (!first) picker.open();
deleteStates(() => store.chats()).catch(() => {}); // of chats that are gone
