/** Runs one job of webgguf/conformance/page.py, and posts each of its results as JSON. */

import { messageOf } from "../errors";
import { host } from "../worker/host";
import { bootPython } from "../worker/python";
import type { Job } from "./protocol";

async function fetchOk(name: string): Promise<Response> {
  const response = await fetch(new URL(name, import.meta.url));
  if (!response.ok) throw new Error(`cannot fetch ${name}: HTTP ${response.status}`);
  return response;
}

async function work(job: Job): Promise<void> {
  const [python, suite] = await Promise.all([bootPython(), fetchOk("conformance.zip")]);
  python.unpackArchive(await suite.arrayBuffer(), "zip", {
    extractDir: python.runPython("import site; site.getsitepackages()[0]"),
  });
  python.runPython("import importlib; importlib.invalidate_caches()");
  const page = python.pyimport("webgguf.conformance.page");
  if ("settings" in job) {
    await page.run(host, JSON.stringify(job.settings), job.model, (event: string) => postMessage(event));
  } else {
    const build = await (await fetchOk("conformance-build.json")).text();
    postMessage(page.finish(build, JSON.stringify(job.flags), JSON.stringify(job.events)));
  }
}

addEventListener("message", ({ data: job }: MessageEvent<Job>) =>
  work(job).catch((cause) => postMessage(JSON.stringify({ status: "error", problem: messageOf(cause) }))),
);
