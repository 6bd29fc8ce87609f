import { WebggufError } from "../errors";
import type { Caps } from "./program";

const MATRICES = "chromium-experimental-subgroup-matrix" as GPUFeatureName;
const USEFUL_FEATURES: GPUFeatureName[] = ["shader-f16", "subgroups", "timestamp-query", MATRICES];
const MATRIX_SIDES = [16, 8];
const SMALLEST_SUBGROUP = 4; // the least that the specification allows

export async function requestAdapter(): Promise<GPUAdapter> {
  if (!navigator.gpu) {
    const why = isSecureContext ? "this browser does not have it" : "it needs a page on https or localhost";
    throw new WebggufError("DeviceError", `WebGPU is not available: ${why}`);
  }
  const adapter = await navigator.gpu.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) {
    throw new WebggufError("DeviceError", "WebGPU is not available: the browser has turned it off or found no GPU");
  }
  return adapter;
}

/** With `defaultLimits` the device is the least that WebGPU promises, whatever the adapter could do. */
export async function openDevice(defaultLimits: boolean): Promise<{ device: GPUDevice; caps: Caps }> {
  const adapter = await requestAdapter();
  const { maxBufferSize, maxStorageBufferBindingSize, maxComputeWorkgroupStorageSize } = adapter.limits;
  const best = {
    requiredFeatures: USEFUL_FEATURES.filter((feature) => adapter.features.has(feature)),
    requiredLimits: { maxBufferSize, maxStorageBufferBindingSize, maxComputeWorkgroupStorageSize },
  };
  const device = await adapter.requestDevice(defaultLimits ? {} : best);
  const caps = describe(device, adapter.info);
  return { device, caps: defaultLimits ? { ...caps, packed_dot: false } : caps };
}

/** Reads the device and not the adapter, so that no shader gets a feature that was not granted. */
function describe({ features, limits }: GPUDevice, info: GPUAdapterInfo): Caps {
  const name = info.description || `${info.vendor} ${info.architecture}`.trim();
  return {
    backend: "webgpu",
    adapter: name || "unnamed adapter",
    software: Boolean(info.isFallbackAdapter) || /swiftshader|llvmpipe/i.test(name),
    f16: features.has("shader-f16"),
    subgroup_min: features.has("subgroups") ? (info.subgroupMinSize ?? SMALLEST_SUBGROUP) : 0,
    packed_dot: navigator.gpu.wgslLanguageFeatures.has("packed_4x8_integer_dot_product"),
    ...(features.has(MATRICES) && features.has("shader-f16") ? matricesOf(info) : {}),
    max_binding_bytes: Math.min(limits.maxBufferSize, limits.maxStorageBufferBindingSize),
    max_shared_bytes: limits.maxComputeWorkgroupStorageSize,
  };
}

/** The best shape that the shaders can use, as webgguf/backends/gpu/dawn.py finds it. */
function matricesOf(info: GPUAdapterInfo & { subgroupMatrixConfigs?: Record<string, unknown>[] }): Partial<Caps> {
  const size = info.subgroupMinSize ?? 0;
  const side = MATRIX_SIDES.find((side) => {
    const wanted = Object.entries({ componentType: "f16", resultComponentType: "f32", M: side, N: side, K: side });
    const offered = info.subgroupMatrixConfigs?.some((shape) => wanted.every(([key, value]) => shape[key] === value));
    return offered && size === info.subgroupMaxSize && side <= size && size <= 4 * side;
  });
  return side ? { matrix_side: side, matrix_subgroup: size } : {};
}
