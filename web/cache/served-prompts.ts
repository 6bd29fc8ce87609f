/** The folder of saved prompts that webgguf/browser/prompt_routes.py lends to a headless browser. */

import type { PromptStore, StoredFile } from "./prompt-store";

export class ServedPrompts implements PromptStore {
  constructor(private readonly url: string) {}

  async budget(): Promise<number> {
    return (await this.request("budget")).json();
  }

  async names(): Promise<string[]> {
    return (await this.files()).map(([name]) => name);
  }

  async files(): Promise<StoredFile[]> {
    return (await this.request("files")).json();
  }

  async read(name: string, most: number): Promise<ArrayBuffer> {
    return (await this.request(`${name}?most=${most}`)).arrayBuffer();
  }

  async write(name: string, data: Uint8Array<ArrayBuffer>): Promise<void> {
    await this.request(name, { method: "PUT", body: new Blob([data]) });
  }

  async remove(name: string): Promise<void> {
    await this.request(name, { method: "DELETE" });
  }

  private async request(path: string, options: RequestInit = {}): Promise<Response> {
    const response = await fetch(this.url + path, { ...options, cache: "no-store" });
    if (!response.ok) throw new Error(await response.text());
    return response;
  }
}
