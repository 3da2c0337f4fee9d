// A torch device in host memory that has CUDA's timing: one in-order stream, a bounded launch
// queue, events, pinned memory, and collectives that meet on the stream. An operator's value is
// computed at once, and only its time is deferred. But a non-blocking copy reaches the host only in
// its turn, and never once the device has failed.
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/view_native.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>
#include <torch/library.h>
#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <map>
#include <set>
#include <thread>

using namespace c10;
using at::Tensor;
constexpr auto SIM = DeviceType::PrivateUse1;

static double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// These are never destroyed, since the stream's thread outlives main().
static auto& mutex = *new std::mutex;
static auto& changed = *new std::condition_variable;
static auto& queue = *new std::deque<std::function<void()>>;
static auto& pinned = *new std::map<const void*, size_t>;

static std::atomic<long> launched{0}, done{0}, waits{0}, collectives{0}, forbidden{0};
static std::atomic<long> foreign{0}, device_bytes{0}, pinned_bytes{0}, copied_bytes{0};
static std::atomic<bool> capturing{false}, failed{false}, held{false}, forked{false};
static size_t depth;
static double timeout;
static int rank, world;
static volatile long* board;  // shared by the ranks: each one's latest collective
static std::thread::id owner;
static thread_local int in_an_operator = 0;

// Stands for any call into the driver.
static void call() {
  foreign += std::this_thread::get_id() != owner;
  if (forked) fputs("a forked child has used the device\n", stderr), abort();
}

// As in CUDA, a failure is reported by every later call.
static void check() { TORCH_CHECK(!failed, "CUDA error: device-side assert triggered"); }

// The stream.

static void run_stream() {
  for (;;) {
    std::unique_lock lock(mutex);
    changed.wait(lock, [] { return !queue.empty(); });
    auto work = std::move(queue.front());
    lock.unlock();
    if (!failed) work();
    work = nullptr;
    lock.lock();
    queue.pop_front(), ++done;
    changed.notify_all();
  }
}

static long enqueue(std::function<void()> work, bool may_block) {
  call();
  std::unique_lock lock(mutex);
  changed.wait(lock, [=] { return !may_block || queue.size() < depth; });
  queue.push_back(std::move(work));
  changed.notify_all();
  return ++launched;
}

static long launch(std::function<void()> work) { return check(), enqueue(std::move(work), true); }

// As in CUDA's global capture mode, no thread may query or wait while a graph is captured.
static bool has_reached(long ticket) {
  bool reached = done >= ticket;
  return call(), check(), forbidden += capturing, reached;
}

static void wait_for(long ticket) {
  ++waits, has_reached(ticket);
  std::unique_lock lock(mutex);
  changed.wait(lock, [=] { return done >= ticket; });
  check();
}

static void meet(long number, long name) {
  board[rank * 4 + 1 + number % 2] = name;
  __sync_synchronize();
  board[rank * 4] = number;
  double start = now();
  for (int other = 0; other < world; other++)
    while (board[other * 4] < number || board[other * 4 + 1 + number % 2] != name) {
      usleep(2000);
      if (now() - start > timeout) abort();  // NCCL's watchdog
    }
}

// What runtime.py calls.

extern "C" {
void sim_start(const char* path, int rank_, int world_, int depth_, double timeout_) {
  int file = open(path, O_RDWR | O_CREAT, 0600);
  if (file < 0 || ftruncate(file, 4096)) abort();
  board = (long*)mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  rank = rank_, world = world_, depth = depth_, timeout = timeout_;
  owner = std::this_thread::get_id();
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  std::thread(run_stream).detach();
}
void sim_kernel(double seconds) {
  enqueue([=] { std::this_thread::sleep_for(std::chrono::duration<double>(seconds)); }, true);
}
void sim_collective(long name) {
  enqueue([=, number = ++collectives] { meet(number, name); }, true);
}
void sim_hang() {
  held = true;
  enqueue([] { while (held) usleep(1000); }, true);
}
void sim_resume() { held = false; }
void sim_fail() { enqueue([] { failed = true; }, true); }
void sim_capture(int on) { capturing = on; }
long sim_waits() { return waits; }
long sim_collectives() { return collectives; }
long sim_forbidden_calls() { return forbidden; }
long sim_foreign_calls() { return foreign; }
long sim_pinned_bytes() { return pinned_bytes; }
long sim_copied_bytes() { return copied_bytes; }
}

// Memory.

static struct DeviceMemory : DeviceAllocator {
  DataPtr allocate(size_t n) override {
    void* p = n ? aligned_alloc(64, (n + 63) / 64 * 64) : nullptr;
    device_bytes += malloc_usable_size(p);
    return {p, p, &release, Device(SIM, 0)};
  }
  static void release(void* p) { device_bytes -= malloc_usable_size(p), free(p); }
  DeleterFnPtr raw_deleter() const override { return &release; }
  void copy_data(void* to, const void* from, size_t n) const override { memcpy(to, from, n); }

  CachingDeviceAllocator::DeviceStats getDeviceStats(DeviceIndex) override {
    CachingDeviceAllocator::DeviceStats stats;  // it keeps no cache, and no peaks
    stats.allocated_bytes[0].current = stats.reserved_bytes[0].current = device_bytes;
    return stats;
  }
  bool initialized() override { return true; }
  void emptyCache(MempoolId_t) override {}
  void recordStream(const DataPtr&, Stream) override {}
  void resetAccumulatedStats(DeviceIndex) override {}
  void resetPeakStats(DeviceIndex) override {}
} device_memory;
REGISTER_ALLOCATOR(SIM, &device_memory);

// It begins as NaNs, and is freed in stream order. As with CUDA's, a forked child does not get it.
static struct PinnedMemory : Allocator {
  DataPtr allocate(size_t n) override {
    if (!n) return {nullptr, nullptr, &release, Device(kCPU)};
    call();
    void* p = mmap(nullptr, n, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memset(p, 0xFF, n), madvise(p, n, MADV_DONTFORK);
    std::lock_guard lock(mutex);
    pinned[p] = n, pinned_bytes += n;
    return {p, p, &release, Device(kCPU)};
  }
  static void release(void* p) {
    auto unmap = [=] {
      std::lock_guard lock(mutex);
      munmap(p, pinned[p]), pinned_bytes -= pinned[p], pinned.erase(p);
    };
    if (p) enqueue(unmap, false);
  }
  void copy_data(void* to, const void* from, size_t n) const override { memcpy(to, from, n); }
} pinned_memory;

static struct Hooks : at::PrivateUse1HooksInterface {
  Hooks() { at::RegisterPrivateUse1HooksInterface(this); }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool isPinnedPtr(const void* p) const override {
    std::lock_guard lock(mutex);
    return pinned.count(p);
  }
  Allocator* getPinnedMemoryAllocator() const override { return &pinned_memory; }
  void resizePrivateUse1Bytes(const Storage& storage, size_t n) const override {
    auto p = device_memory.allocate(n);
    if (n && storage.nbytes()) memcpy(p.get(), storage.data(), std::min(n, storage.nbytes()));
    storage.set_data_ptr_noswap(std::move(p)), storage.set_nbytes(n);
  }
} hooks;

// Streams and events.

struct Mark {
  std::atomic<double> time{0};
  long ticket = 0;
};
using MarkPointer = std::shared_ptr<Mark>;
static Mark& mark(void* event) { return **(MarkPointer*)event; }

struct Guard : impl::DeviceGuardImplInterface {
  DeviceType type() const override { return SIM; }
  Device exchangeDevice(Device) const override { return {SIM, 0}; }
  Device getDevice() const override { return {SIM, 0}; }
  void setDevice(Device) const override {}
  void uncheckedSetDevice(Device) const noexcept override {}
  DeviceIndex deviceCount() const noexcept override { return 1; }
  Stream getStream(Device) const override { return Stream(Stream::DEFAULT, {SIM, 0}); }
  Stream getDefaultStream(Device d) const override { return getStream(d); }
  Stream getNewStream(Device d, int) const override { return getStream(d); }
  Stream getStreamFromGlobalPool(Device d, bool) const override { return getStream(d); }
  Stream exchangeStream(Stream s) const override { return s; }
  bool isStreamCapturing(const Stream&) const override { return capturing; }
  bool queryStream(const Stream&) const override { return has_reached(launched); }
  void synchronizeStream(const Stream&) const override { wait_for(launched); }
  void synchronizeDevice(DeviceIndex) const override { wait_for(launched); }
  void record(void** event, const Stream&, DeviceIndex, EventFlag flag) const override {
    auto made = std::make_shared<Mark>();
    bool is_timed = flag == EventFlag::BACKEND_DEFAULT;
    made->ticket = is_timed ? launch([made] { made->time = now(); }) : launched.load();
    delete (MarkPointer*)*event;
    *event = new MarkPointer(made);
  }
  void destroyEvent(void* event, DeviceIndex) const noexcept override {
    call();
    delete (MarkPointer*)event;
  }
  void block(void*, const Stream&) const override {}
  bool queryEvent(void* event) const override { return !event || has_reached(mark(event).ticket); }
  void synchronizeEvent(void* event) const override {
    if (event) wait_for(mark(event).ticket);
  }
  double elapsedTime(void* a, void* b, DeviceIndex) const override {
    TORCH_CHECK(has_reached(mark(a).ticket) && has_reached(mark(b).ticket), "device not ready");
    return 1e3 * (mark(b).time - mark(a).time);
  }
};
C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

// Operators.

static Tensor on_host(const Tensor& t) {
  return at::from_blob(t.data_ptr(), t.sizes(), t.strides(), t.options().device(kCPU));
}

static Tensor copy(const Tensor& from, const Tensor& to, bool non_blocking) {
  if (!to.numel()) return to;
  if (!in_an_operator && to.is_cpu()) copied_bytes += to.nbytes();
  if (!in_an_operator && non_blocking && to.is_cpu() && hooks.isPinnedPtr(to.storage().data())) {
    launch([value = on_host(from).clone(), place = on_host(to)] { place.copy_(value); });
    return to;
  }
  bool blocks = to.is_cpu() || (from.is_cpu() && !non_blocking);
  if (!in_an_operator) blocks ? wait_for(launched) : (void)launch([] {});
  on_host(to).copy_(on_host(from));
  return to;
}

static Tensor empty(IntArrayRef size, std::optional<ScalarType> type, std::optional<Layout>,
                    std::optional<Device>, std::optional<bool>, std::optional<MemoryFormat> form) {
  DispatchKeySet keys(DispatchKey::PrivateUse1);
  return at::detail::empty_generic(size, &device_memory, keys, dtype_or_default(type), form);
}

static Tensor empty_strided(IntArrayRef size, IntArrayRef strides, std::optional<ScalarType> type,
                            std::optional<Layout>, std::optional<Device>, std::optional<bool>) {
  DispatchKeySet keys(DispatchKey::PrivateUse1);
  return at::detail::empty_strided_generic(size, strides, &device_memory, keys,
                                           dtype_or_default(type));
}

static const Tensor& resize(const Tensor& t, IntArrayRef size, std::optional<MemoryFormat>) {
  if (t.sizes() == size) return t;
  t.unsafeGetTensorImpl()->set_sizes_contiguous(size);
  size_t n = (t.numel() + t.storage_offset()) * t.itemsize();
  if (n > t.storage().nbytes()) hooks.resizePrivateUse1Bytes(t.storage(), n);
  return t;
}

static Tensor copy_and_resize(const Tensor& from, const Tensor& to) {
  return to.resize_(from.sizes()), copy(from, to, false);
}

static Scalar item(const Tensor& t) {
  if (!in_an_operator) wait_for(launched);
  return on_host(t).item();
}

static void record_stream(Tensor&, Stream) {}

static void any_operator(const OperatorHandle& op, torch::jit::Stack* stack) {
  static const std::set<std::string> result_has_an_unknown_size{
      "aten::nonzero", "aten::masked_select", "aten::bincount", "aten::_unique2", "aten::equal"};
  if (!in_an_operator)
    result_has_an_unknown_size.count(op.schema().name()) ? wait_for(launched) : (void)launch([] {});
  struct Inside {
    Inside() { ++in_an_operator; }
    ~Inside() { --in_an_operator; }
  } inside;
  at::native::cpu_fallback(op, stack);
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("empty.memory_format", empty);
  m.impl("empty_strided", empty_strided);
  m.impl("resize_", resize);
  m.impl("_copy_from", copy);
  m.impl("_copy_from_and_resize", copy_and_resize);
  m.impl("_local_scalar_dense", item);
  m.impl("as_strided", at::native::as_strided_tensorimpl);
  m.impl("view", at::native::view);
  m.impl("_reshape_alias", at::native::_reshape_alias);
  m.impl("record_stream", record_stream);
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, m) {
  m.fallback(torch::CppFunction::makeFromBoxedFunction<&any_operator>());
}
