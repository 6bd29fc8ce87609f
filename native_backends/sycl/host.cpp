// The process that holds a SYCL device for webgguf/backends/sycl, so that a driver's crash ends nothing but itself.
//
// It prints a line that describes the device, and then obeys the requests on its standard input until that closes.
// On any failure it says why on its standard error and exits.
#include <unistd.h>

#include <cstdio>

#include "device.h"

// `size` bytes follow each request but READ, which is answered with as many.
struct Request {
  enum : uint64_t {
    LOAD,    // drops the last Program. The bytes are each buffer's size, and `a` buffers are work-groups' own spaces
    RECORD,  // the bytes are the next entry's instructions
    WRITE,   // to buffer `a`, at offset `b`
    READ,    // likewise
    RUN,     // entry `a`, on `b` rows, `c` times over
  } kind;
  uint64_t a, b, c, size;
};

enum { NO_DEVICE = 2, NO_MEMORY = 3 };  // exit statuses

class Host {
 public:
  Host(Device &device, FILE *answers) : device_(device), queue_(device.queue), answers_(answers) {}

  void obey(const Request &request) {
    bytes_.resize(request.size);
    if (request.kind != Request::READ && fread(bytes_.data(), 1, request.size, stdin) != request.size)
      throw std::runtime_error("a request was cut short");
    switch (request.kind) {
      case Request::LOAD: return load(request.a);
      case Request::RECORD: return record();
      case Request::WRITE: return copy(buffers_.at(request.a) + request.b, bytes_.data());
      case Request::RUN: return run(entries_.at(request.a), request.b, request.c);
      case Request::READ:
        copy(bytes_.data(), buffers_.at(request.a) + request.b);
        fwrite(bytes_.data(), 1, bytes_.size(), answers_);
        fflush(answers_);
    }
  }

 private:
  struct Entry {
    std::vector<uint32_t> words;
    uint32_t *on_device;
  };

  template <class T> std::vector<T> payload() const {
    return {(const T *)bytes_.data(), (const T *)(bytes_.data() + bytes_.size())};
  }

  void copy(void *to, const void *from) {
    queue_.memcpy(to, from, bytes_.size());
    queue_.wait_and_throw();
  }

  void load(uint32_t spaces) {
    queue_.wait_and_throw();
    for (uint8_t *buffer : buffers_) sycl::free(buffer, queue_);
    for (Entry &entry : entries_) sycl::free(entry.on_device, queue_);
    sycl::free(addresses_, queue_);
    buffers_.clear();
    entries_.clear();

    spaces_ = spaces;
    for (uint64_t size : payload<uint64_t>()) {
      buffers_.push_back(device_.allocate<uint8_t>(size));
      queue_.memset(buffers_.back(), 0, size);
    }
    addresses_ = device_.allocate<uint8_t *>(buffers_.size());
    queue_.copy(buffers_.data(), addresses_, buffers_.size()).wait_and_throw();
  }

  void record() {
    entries_.push_back({payload<uint32_t>(), device_.allocate<uint32_t>(bytes_.size() / 4)});
    copy(entries_.back().on_device, bytes_.data());
  }

  void run(const Entry &entry, uint32_t rows, uint64_t repeat) {
    while (rows && repeat--)
      for (size_t at = 0; at < entry.words.size(); at += entry.words[at + 1])
        for (const Launch &launch : launches_of(&entry.words[at], rows, spaces_))
          device_.launch(launch, addresses_, entry.on_device + at + 2, rows);
  }

  Device &device_;
  sycl::queue &queue_;
  FILE *answers_;
  std::vector<uint8_t> bytes_;
  std::vector<uint8_t *> buffers_;
  std::vector<Entry> entries_;
  uint8_t **addresses_ = nullptr;
  uint32_t spaces_ = 0;
};

// Its one argument is the folder of kernels.cpp. It leaves by `_exit`, since destructors would wait for the device.
int main(int, char **arguments) try {
  FILE *answers = fdopen(dup(STDOUT_FILENO), "w");
  dup2(STDERR_FILENO, STDOUT_FILENO);  // a driver may print too
  auto all = sycl::device::get_devices();
  if (std::none_of(all.begin(), all.end(), [](auto &device) { return merit(device) >= 0; })) _exit(NO_DEVICE);

  Device device;
  device.compile("kernels.cpp", arguments[1]);
  sycl::device chosen = device.queue.get_device();
  namespace info = sycl::info::device;
  fprintf(answers, "%d %zu %zu %s\n", chosen.is_gpu(), (size_t)chosen.get_info<info::global_mem_size>(),
          (size_t)chosen.get_info<info::max_mem_alloc_size>(), chosen.get_info<info::name>().c_str());
  fflush(answers);

  Host host(device, answers);
  for (Request request; fread(&request, sizeof request, 1, stdin);) host.obey(request);
  _exit(0);
} catch (const std::bad_alloc &) {
  _exit(NO_MEMORY);
} catch (const std::exception &error) {
  fprintf(stderr, "%s\n", error.what());
  _exit(1);
}
