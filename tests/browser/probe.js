// Runs in the worker before its own script, and watches what that script asks of the browser.
self.probe = { devices: [], allocations: 0, fetched: 0, written: 0, taken: 0, peakHeld: 0, fenceDelay: 0 };

function wrap(owner, name, replacement) {
  const original = owner[name];
  owner[name] = function (...args) {
    return replacement(() => original.apply(this, args), ...args);
  };
}

wrap(GPUAdapter.prototype, "requestDevice", async (proceed, descriptor) => {
  if (probe.defaultLimits) Object.assign(descriptor, { requiredFeatures: [], requiredLimits: {} });
  const device = await proceed();
  probe.devices.push(device);
  return device;
});

for (const name of ["createBuffer", "createBindGroup", "createComputePipeline", "createComputePipelineAsync"]) {
  wrap(GPUDevice.prototype, name, (proceed) => {
    probe.allocations++;
    return proceed();
  });
}

// A byte of the model is held from when a server agrees to send it until the GPU says that it has taken it.
wrap(self, "fetch", async (proceed, url) => {
  const response = await proceed();
  if (String(url).endsWith(".gguf")) probe.fetched += Number(response.headers.get("Content-Length"));
  probe.peakHeld = Math.max(probe.peakHeld, probe.fetched - probe.taken);
  return response;
});

wrap(GPUQueue.prototype, "writeBuffer", (proceed, buffer, _offset, data) => {
  if (buffer.label === "history") probe.promptIds = [...new Int32Array(data.slice().buffer)];
  probe.written += data.byteLength;
  return proceed();
});

wrap(GPUQueue.prototype, "onSubmittedWorkDone", async (proceed) => {
  const written = probe.written;
  await proceed();
  await new Promise((resolve) => setTimeout(resolve, probe.fenceDelay));
  probe.taken = Math.max(probe.taken, written);
});
