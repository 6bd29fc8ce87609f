/** What the conformance report asks of a device. */

export function detailsOf(device: GPUDevice): object {
  const { vendor, architecture, device: model, description, subgroupMinSize, subgroupMaxSize } = device.adapterInfo;
  const limits: Record<string, unknown> = { subgroupMinSize, subgroupMaxSize };
  for (const name in device.limits) limits[name] = device.limits[name as keyof GPUSupportedLimits];
  const driver = [vendor, architecture, model, description].filter(Boolean).join(" ");
  return { driver: driver || "not revealed by the browser", features: [...device.features].sort(), limits };
}

/** The GPU's own time for the pass that `record` fills. */
export async function timePass(device: GPUDevice, record: (pass: GPUComputePassEncoder) => void): Promise<number> {
  const querySet = device.createQuerySet({ type: "timestamp", count: 2 });
  const resolved = device.createBuffer({ size: 16, usage: GPUBufferUsage.QUERY_RESOLVE | GPUBufferUsage.COPY_SRC });
  const staging = device.createBuffer({ size: 16, usage: GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST });
  const encoder = device.createCommandEncoder();
  const timestampWrites = { querySet, beginningOfPassWriteIndex: 0, endOfPassWriteIndex: 1 };
  record(encoder.beginComputePass({ timestampWrites }));
  encoder.resolveQuerySet(querySet, 0, 2, resolved, 0);
  encoder.copyBufferToBuffer(resolved, 0, staging, 0, 16);
  device.queue.submit([encoder.finish()]);
  await staging.mapAsync(GPUMapMode.READ);
  const [start = 0n, end = 0n] = new BigUint64Array(staging.getMappedRange());
  for (const resource of [querySet, resolved, staging]) resource.destroy();
  return Number(end - start) / 1e9;
}
