// `webgguf notebook` runs this in JupyterLite's page, before the page's own scripts.

// A page that sees isolation talks to its kernel through shared memory, and races in that channel hang cells on a busy
// machine. So the page is not told. The kernel's worker is still isolated, and keeps WASM's threads.
Object.defineProperty(globalThis, "crossOriginIsolated", { value: false });

// JupyterLite's Stop drops only the cells that wait. webgguf/api/jupyterlite.py hears this, and ends the running one.
Object.defineProperty(globalThis, "jupyterapp", {
  configurable: true,
  set(app) {
    Object.defineProperty(globalThis, "jupyterapp", { value: app });
    const stops = new BroadcastChannel("webgguf-stop");
    app.commands.commandExecuted.connect((_, { id }) => {
      const kernel = app.shell.currentWidget?.sessionContext?.session?.kernel;
      if (kernel && /:interrupt(-kernel)?$/.test(id)) stops.postMessage(kernel.clientId);
    });
  },
});
