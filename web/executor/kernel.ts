import { messageOf, WebggufError } from "../errors";
import type { Kernel } from "./program";

/** One kernel on a device. Its layout is explicit, so bind groups need not wait for the compiler. */
export class DeviceKernel {
  private readonly layout: GPUBindGroupLayout;
  private compiled?: GPUComputePipeline;

  constructor(
    private readonly device: GPUDevice,
    private readonly kernel: Kernel,
  ) {
    this.layout = device.createBindGroupLayout({
      label: kernel.name,
      entries: kernel.writes.map((writes, binding) => ({
        binding,
        visibility: GPUShaderStage.COMPUTE,
        buffer: { type: writes ? "storage" : "read-only-storage" },
      })),
    });
  }

  bind(buffers: GPUBuffer[]): GPUBindGroup {
    const entries = buffers.map((buffer, binding) => ({ binding, resource: { buffer } }));
    return this.device.createBindGroup({ label: this.kernel.name, layout: this.layout, entries });
  }

  /** Compiles in the background. */
  async compile(): Promise<void> {
    try {
      this.compiled ??= await this.device.createComputePipelineAsync(this.descriptor());
    } catch (cause) {
      throw new WebggufError("DeviceError", `the shader ${this.kernel.name} did not compile: ${messageOf(cause)}`);
    }
  }

  /** Compiles on the spot if `compile` was never called. */
  get pipeline(): GPUComputePipeline {
    this.compiled ??= this.device.createComputePipeline(this.descriptor());
    return this.compiled;
  }

  private descriptor(): GPUComputePipelineDescriptor {
    const { name: label, source: code } = this.kernel;
    return {
      label,
      layout: this.device.createPipelineLayout({ bindGroupLayouts: [this.layout] }),
      compute: { module: this.device.createShaderModule({ label, code }), entryPoint: "main" },
    };
  }
}
