// The device type "cuda", on host memory. One card is accounted for: a process of ours uses no more.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <sys/mman.h>
#include <torch/library.h>

#include <map>
#include <mutex>
#include <set>

namespace {

using c10::Device;
using c10::DeviceIndex;
using c10::Stream;

constexpr int64_t MiB = 1 << 20;
constexpr DeviceIndex kMostDevices = 8;

int64_t round_up(int64_t size, int64_t unit) { return (size + unit - 1) / unit * unit; }

// ---- Which device a thread is on. As with CUDA, a new thread is on the first.

thread_local DeviceIndex current_index = 0;

struct DeviceGuard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return c10::kCUDA; }
  DeviceIndex deviceCount() const noexcept override { return kMostDevices; }
  Device getDevice() const override { return {c10::kCUDA, current_index}; }
  void setDevice(Device device) const override { uncheckedSetDevice(device); }
  void uncheckedSetDevice(Device device) const noexcept override {
    current_index = device.has_index() ? device.index() : current_index;
  }
  Device exchangeDevice(Device device) const override {
    Device before = getDevice();
    setDevice(device);
    return before;
  }

  // Work is done by the time that its call returns, so one stream stands for all.
  Stream getDefaultStream(Device device) const override { return Stream(Stream::DEFAULT, device); }
  Stream getStream(Device device) const override { return getDefaultStream(device); }
  Stream exchangeStream(Stream stream) const override { return stream; }
  void synchronizeStream(const Stream&) const override {}
  void synchronizeDevice(const DeviceIndex) const override {}
  void record(void**, const Stream&, const DeviceIndex, const c10::EventFlag) const override {}
  void block(void*, const Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
};

// ---- How much of the card torch's caching allocator would have reserved.

struct Usage {  // native.py mirrors this.
  int64_t limit, expandable, allocated, most_allocated, reserved, most_reserved;
} usage;

// A freed block stays reserved, and serves the next request that it fits. By default it can join only the
// free blocks of its own segment. Expandable segments move free pages to where they are needed.
class CachingAllocator {
 public:
  // Gives an address that stands for the block, and holds nothing.
  int64_t take(int64_t size) {
    std::lock_guard lock(mutex_);
    int64_t address = 0;
    if (usage.expandable) {
      reserve(std::max<int64_t>(round_up(usage.allocated + size, 20 * MiB) - usage.reserved, 0));
    } else {
      address = take_from_segment(size);
    }
    usage.allocated += size;
    usage.most_allocated = std::max(usage.most_allocated, usage.allocated);
    return address;
  }

  void give_back(int64_t address, int64_t size) {
    std::lock_guard lock(mutex_);
    usage.allocated -= size;
    if (!usage.expandable) {
      // Segments lie apart, so blocks that touch are of one segment.
      auto after = free_.lower_bound(address);
      if (auto before = std::prev(after); before->first + before->second == address) {
        address = before->first;
        size += unlist(address);
      }
      list(address, size + (free_.contains(address + size) ? unlist(address + size) : 0));
    }
  }

  void empty_cache() {
    std::lock_guard lock(mutex_);
    if (usage.expandable) usage.reserved = round_up(usage.allocated, 20 * MiB);
    std::erase_if(segments_, [this](const auto& segment) {
      auto [address, size] = segment;
      if (!by_size_.contains({size, address})) return false;
      usage.reserved -= unlist(address);
      return true;
    });
  }

 private:
  int64_t take_from_segment(int64_t size) {
    if (by_size_.lower_bound({size, 0}) == by_size_.end()) {
      int64_t segment_size = size > MiB && size < 10 * MiB ? 20 * MiB : round_up(size, 2 * MiB);
      if (usage.reserved + segment_size > usage.limit) empty_cache();
      reserve(segment_size);
      segments_[next_address_] = segment_size;
      list(next_address_, segment_size);
      next_address_ += segment_size + 1;
    }
    int64_t address = by_size_.lower_bound({size, 0})->second;
    if (int64_t rest = unlist(address) - size) list(address + size, rest);
    return address;
  }

  void reserve(int64_t more) {
    TORCH_CHECK_WITH(OutOfMemoryError, usage.reserved + more <= usage.limit, "CUDA out of memory. Tried to allocate ",
                     more / MiB, " MiB with ", usage.allocated / MiB, " MiB allocated.");
    usage.reserved += more;
    usage.most_reserved = std::max(usage.most_reserved, usage.reserved);
  }

  void list(int64_t address, int64_t size) {
    free_[address] = size;
    by_size_.insert({size, address});
  }

  int64_t unlist(int64_t address) {
    int64_t size = free_.extract(address).mapped();
    by_size_.erase({size, address});
    return size;
  }

  std::recursive_mutex mutex_;
  std::map<int64_t, int64_t> segments_;          // Sizes by address.
  std::map<int64_t, int64_t> free_ = {{-1, 0}};  // The same, with an entry that comes before every block.
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t next_address_ = 0;
};

auto& cache = *new CachingAllocator;  // Never destroyed, as tensors outlive static objects.

// ---- The memory itself. A large block takes none of the host's until it is written to.

class Block {
 public:
  explicit Block(int64_t bytes) : size_(round_up(bytes, 512)), address_(size_ ? cache.take(size_) : 0) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    data = is_mapped() ? mmap(nullptr, size_, PROT_READ | PROT_WRITE, flags, -1, 0) : calloc(size_ + 1, 1);
  }
  ~Block() {
    if (size_) cache.give_back(address_, size_);
    is_mapped() ? void(munmap(data, size_)) : free(data);
  }
  void* data;

 private:
  bool is_mapped() const { return size_ > MiB / 8; }
  int64_t size_, address_;
};

template <typename T>
void destroy(void* object) {
  delete static_cast<T*>(object);
}

struct Allocator final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    auto* block = new Block(bytes);
    return {block->data, block, destroy<Block>, Device(c10::kCUDA, current_index)};
  }
  void copy_data(void* target, const void* source, size_t bytes) const override { memcpy(target, source, bytes); }
} allocator;

// ---- The operators that Python cannot supply.

const c10::DispatchKeySet kOnDevice(c10::DispatchKey::CUDA);
template <typename T>
using Maybe = std::optional<T>;

at::Tensor empty(c10::IntArrayRef shape, Maybe<c10::ScalarType> dtype, Maybe<c10::Layout>, Maybe<Device> device,
                 Maybe<bool>, Maybe<c10::MemoryFormat> format) {
  c10::OptionalDeviceGuard on(device);
  return at::detail::empty_generic(shape, &allocator, kOnDevice, c10::dtype_or_default(dtype), format);
}

at::Tensor empty_strided(c10::IntArrayRef shape, c10::IntArrayRef strides, Maybe<c10::ScalarType> dtype,
                         Maybe<c10::Layout>, Maybe<Device> device, Maybe<bool>) {
  c10::OptionalDeviceGuard on(device);
  return at::detail::empty_strided_generic(shape, strides, &allocator, kOnDevice, c10::dtype_or_default(dtype));
}

// A CPU tensor on the same bytes, which it keeps alive.
at::Tensor cpu_alias(const at::Tensor& tensor) {
  auto* kept = new c10::Storage(tensor.storage());
  c10::Storage storage({}, kept->nbytes(), {kept->mutable_data(), kept, destroy<c10::Storage>, c10::kCPU},
                       c10::GetCPUAllocator(), /*resizable=*/true);
  auto alias = c10::make_intrusive<c10::TensorImpl>(std::move(storage), c10::DispatchKey::CPU, tensor.dtype());
  alias->set_sizes_and_strides(tensor.sizes(), tensor.strides(), tensor.storage_offset());
  return at::Tensor(alias);
}

// ---- What the rest of torch asks about CUDA. It asks once, while it is imported.

struct Hooks final : at::CUDAHooksInterface {
  explicit Hooks(at::CUDAHooksArgs) {}
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasCUDA() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  DeviceIndex deviceCount() const override { return kMostDevices; }
  DeviceIndex getCurrentDevice() const override { return current_index; }
  c10::Allocator* getPinnedMemoryAllocator() const override { return c10::GetCPUAllocator(); }
  const at::Generator& getDefaultGenerator(DeviceIndex) const override { return at::detail::getDefaultCPUGenerator(); }
};

// Preferred, so that a CUDA build of torch does not replace them with its own.
at::RegistererCUDAHooksRegistry hooks("CUDAHooks", c10::REGISTRY_PREFERRED, at::CUDAHooksRegistry(),
                                      at::RegistererCUDAHooksRegistry::DefaultCreator<Hooks>);

}  // namespace

extern "C" {

// Called once torch is imported, so that these registrations come after any of its own.
void take_over() {
  c10::impl::registerDeviceGuard(c10::kCUDA, new DeviceGuard);
  c10::SetAllocator(c10::kCUDA, &allocator, /*priority=*/1);
  auto* aten = new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::CUDA, __FILE__, __LINE__);
  aten->impl("empty.memory_format", empty);
  aten->impl("empty_strided", empty_strided);
  auto* own = new torch::Library(torch::Library::DEF, "pretend_cuda", std::nullopt, __FILE__, __LINE__);
  own->def("cpu_alias(Tensor tensor) -> Tensor", cpu_alias);
}

Usage* memory_usage() { return &usage; }
void empty_cache() { cache.empty_cache(); }
int current_device() { return current_index; }
void set_device(int index) { current_index = index; }
}
