// Opens the best SYCL device, and compiles a file of kernels for it.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <sycl/sycl.hpp>

#include "launches.h"

namespace oneapi = sycl::ext::oneapi::experimental;

// A GPU before a CPU, a discrete one first, and through Level Zero if there are two drivers for it.
inline int merit(const sycl::device &device) {
  if (!device.is_gpu() && !device.is_cpu()) return -1;
  auto sizes = device.get_info<sycl::info::device::sub_group_sizes>();
  if (!std::count(sizes.begin(), sizes.end(), SUB_GROUP)) return -1;
  if (!device.has(sycl::aspect::fp16) || !device.has(sycl::aspect::usm_device_allocations)) return -1;
  bool integrated = device.has(sycl::aspect::ext_oneapi_is_integrated_gpu);
  return device.is_cpu() ? 0 : 1 + 2 * !integrated + (device.get_backend() == sycl::backend::ext_oneapi_level_zero);
}

class Device {
 public:
  sycl::queue queue{merit, sycl::property::queue::in_order()};

  // Headers are looked for in `folder`. The runtime keeps the result on disk if SYCL_CACHE_PERSISTENT is set.
  void compile(const std::string &file, const std::string &folder) {
    auto source = oneapi::create_kernel_bundle_from_source(queue.get_context(), oneapi::source_language::sycl,
                                                           "#include \"" + file + "\"\n");
    std::string on_cpu = "-DON_CPU=" + std::to_string(queue.get_device().is_cpu());
    oneapi::build_options options({"-I" + folder, on_cpu, "-ffp-model=precise", "-fno-strict-aliasing"});
    bundle_ = oneapi::build(source, oneapi::properties{options});
  }

  template <class... Arguments> void launch(const Launch &grid, Arguments... arguments) {
    auto found = kernels_.find(grid.kernel);
    if (found == kernels_.end())
      found = kernels_.emplace(grid.kernel, bundle_->ext_oneapi_get_kernel(grid.kernel + std::string("_kernel"))).first;
    sycl::nd_range<2> range({grid.rows, grid.groups * grid.size}, {1, grid.size});
    oneapi::submit(queue, [&](sycl::handler &handler) {  // this form makes no event
      handler.set_args(arguments...);
      handler.parallel_for(range, found->second);
    });
  }

  template <class T> T *allocate(size_t count) {
    T *memory = sycl::aligned_alloc_device<T>(64, std::max<size_t>(count, 1), queue);
    if (!memory) throw std::bad_alloc();
    return memory;
  }

 private:
  std::optional<sycl::kernel_bundle<sycl::bundle_state::executable>> bundle_;
  std::map<std::string, sycl::kernel, std::less<>> kernels_;
};
