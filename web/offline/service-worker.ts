/** Serves the site's files from the network while there is one, and from a cache when there is not. */

declare const self: ServiceWorkerGlobalScope;
/** From bundle.mjs: the site's files, and a hash of their contents. */
declare const SITE: { files: string[]; hash: string };

const SCOPE = self.registration.scope;
const CACHE_PREFIX = `webgguf-site ${SCOPE} `;
const CACHE = CACHE_PREFIX + SITE.hash;
const SETTINGS = `${SCOPE}settings.json`;
const URLS = [...SITE.files.map((file) => SCOPE + file), SETTINGS];
const PATIENCE_MS = 4000; // for a server to begin its answer, when there is a kept copy

let keeping: Promise<void> | undefined;
/** The server has kept a request waiting, so the rest of this page comes from the cache at once. */
let silent = false;

self.addEventListener("install", () => self.skipWaiting());
self.addEventListener("activate", (event) => event.waitUntil(self.clients.claim()));

// Not on install, which the first visit waits for.
self.addEventListener("message", (event) => {
  keeping ??= keepSite().finally(() => {
    keeping = undefined;
  });
  event.waitUntil(keeping);
});

self.addEventListener("fetch", (event) => {
  const { origin, pathname } = new URL(event.request.url);
  const url = origin + pathname.replace(/\/$/, "/index.html");
  if (event.request.method === "GET" && URLS.includes(url)) event.respondWith(answer(event.request, url));
});

/** `addAll` stores every file or none, and the last version goes only after it, so one version is always whole. */
async function keepSite(): Promise<void> {
  const cache = await caches.open(CACHE);
  const wanted = (await cache.match(SETTINGS)) ? [SETTINGS] : URLS;
  await cache.addAll(wanted.map((url) => new Request(url, { cache: "no-cache" })));
  for (const name of await caches.keys())
    if (name.startsWith(CACHE_PREFIX) && name !== CACHE) await caches.delete(name);
}

async function answer(request: Request, url: string): Promise<Response> {
  if (request.mode === "navigate") silent = false;
  const response = (silent && (await caches.match(url))) || (await freshOrKept(request, url));
  // Only documents and workers take the headers. Other responses pass untouched, and keep their compiled code.
  return response.ok && ["document", "worker"].includes(request.destination) ? isolated(response) : response;
}

async function freshOrKept(request: Request, url: string): Promise<Response> {
  const giveUp = new AbortController();
  // Revalidating keeps a host's max-age from mixing two versions.
  const asked = fetch(new Request(request, { cache: "no-cache", signal: giveUp.signal })).catch(() => Response.error());
  const prompt = await Promise.race([asked, new Promise<undefined>((resolve) => setTimeout(resolve, PATIENCE_MS))]);
  if (prompt?.ok || prompt?.type === "opaqueredirect") return prompt;
  const kept = await caches.match(url);
  if (!kept) return asked;
  silent ||= !prompt;
  giveUp.abort();
  return kept;
}

function isolated(response: Response): Response {
  const headers = new Headers(response.headers);
  headers.set("Cross-Origin-Opener-Policy", "same-origin");
  headers.set("Cross-Origin-Embedder-Policy", "require-corp");
  return new Response(response.body, { headers });
}

export {};
