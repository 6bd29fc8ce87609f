const RELOADED_KEY = "webgguf/reloaded-for-isolation";
const PATIENCE_MS = 5000;

/**
 * Has the service worker keep the site for use offline. On a host that sets no headers it also supplies cross-origin
 * isolation, which only a new document can take: then the page reloads, and this never returns.
 */
export async function startServiceWorker(): Promise<void> {
  const workers = navigator.serviceWorker;
  if (!workers) return; // plain http, or a private window: the page works, but not offline
  workers.register("service-worker.js").catch(() => {}); // offline, or forbidden
  workers.ready.then(({ active }) => active?.postMessage("keep the site"));
  workers.addEventListener("controllerchange", () => workers.controller?.postMessage("keep the site"));

  if (crossOriginIsolated) return sessionStorage.removeItem(RELOADED_KEY);
  if (sessionStorage.getItem(RELOADED_KEY)) return; // it did not help, as in a frame
  const ready = await Promise.race([workers.ready, new Promise((resolve) => setTimeout(resolve, PATIENCE_MS))]);
  sessionStorage.setItem(RELOADED_KEY, "yes");
  if (!ready) return;
  location.reload();
  await new Promise(() => {});
}
