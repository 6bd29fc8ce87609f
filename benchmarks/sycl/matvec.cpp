// Times the kernels of kernels.cpp in turn on one Q8_0 matrix. Prints the device, and then each run's kernel and GB/s.
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <random>

#include "device.h"

constexpr uint32_t BLOCK = 32, BLOCK_BYTES = Q8_0_BYTES, SPACES = 4;
enum : uint32_t { X = 1 + SPACES, Y, STORED, REORDERED, BUFFERS };

template <class T> T *uploaded(Device &device, const T *values, size_t count) {
  T *copy = device.allocate<T>(count);
  device.queue.copy(values, copy, count).wait();
  return copy;
}

// Its arguments: the kernels' file, the back end's folder, the matrix's rows and width, and the number of rounds.
int main(int, char **arguments) {
  const uint32_t rows = atoi(arguments[3]), width = atoi(arguments[4]), rounds = atoi(arguments[5]);
  Device device;
  device.compile(arguments[1], arguments[2]);
  puts(device.queue.get_device().get_info<sycl::info::device::name>().c_str());

  std::mt19937 random;
  std::vector<float> x(width), y(rows);
  std::vector<uint16_t> matrix((size_t)rows * width / BLOCK * BLOCK_BYTES / 2);
  for (float &value : x) value = std::normal_distribution<float>()(random);
  for (size_t i = 0; i < matrix.size(); i++) matrix[i] = i % (BLOCK_BYTES / 2) ? random() : 0x2000 + random() % 1024;

  void *buffers[BUFFERS];
  for (uint32_t space = 0; space < X; space++) buffers[space] = device.allocate<uint16_t>(matrix.size() / rows * PANEL);
  buffers[X] = uploaded(device, x.data(), width);
  buffers[Y] = device.allocate<float>(rows);
  for (uint32_t copy : {STORED, REORDERED}) buffers[copy] = uploaded(device, matrix.data(), matrix.size());
  void **addresses = uploaded(device, buffers, BUFFERS);

  auto view = [](uint32_t buffer, uint32_t type, uint32_t rows, uint32_t width) {
    return View{buffer, type, 0, {1, 1, rows, width}, {0, 0, width, 1}};
  };
  Project product = {.x = view(X, F32, 1, width)};
  product.parts[0] = {.weight = view(STORED, Q8_0, rows, width), .y = view(Y, F32, 1, rows)};
  const Project *stored = uploaded(device, &product, 1);
  product.parts[0].weight.buffer = REORDERED;
  const Project *reordered = uploaded(device, &product, 1);
  struct { View matrix; uint32_t block, fields_length, fields[2]; } layout = {product.parts[0].weight, BLOCK, 2, {2, 32}};
  device.launch({"interleave", 1, SPACES, WORK_GROUP}, addresses, uploaded(device, &layout, 1), 1u);
  Launches ours = project_launches(&product, 1, false);
  device.launch(ours[0], addresses, reordered, 1u);

  const Launch launches[] = {
      ours[1],
      {"stored_by_row", 1, rows / SUB_GROUP, SUB_GROUP},
      {"stored_along_1", 1, rows, SUB_GROUP},
      {"stored_along_4", 1, rows / 4, SUB_GROUP},
      {"read_1", 1, rows / PANEL, SUB_GROUP},
      {"read_4", 1, rows / PANEL, SUB_GROUP},
  };
  std::vector<float> expected;
  for (uint32_t round = 0; round <= rounds; round++) {  // the first warms up, and compares the results
    for (const Launch &launch : launches) {
      device.queue.memset(buffers[Y], 0, rows * sizeof(float)).wait();
      auto started = std::chrono::steady_clock::now();
      device.launch(launch, addresses, &launch == launches ? reordered : stored, 1u);
      device.queue.wait_and_throw();
      std::chrono::duration<double> taken = std::chrono::steady_clock::now() - started;
      if (round) printf("%s %f\n", launch.kernel, 2e-9 * matrix.size() / taken.count());
      if (round || !strncmp(launch.kernel, "read", 4)) continue;
      device.queue.copy((float *)buffers[Y], y.data(), rows).wait();
      if (expected.empty()) expected = y;
      for (uint32_t row = 0; row < rows; row++)
        if (!(std::abs(y[row] - expected[row]) < 0.01))
          throw std::runtime_error(launch.kernel + std::string(" differs"));
    }
  }
}
