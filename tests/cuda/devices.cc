// A CUDA module whose device is the host.
#include "cuda/devices.h"

#include <atomic>
#include <cstdlib>

#include "backend/cuda/launcher.h"
#include "backend/cuda/loops.h"

namespace rondel::testing {
namespace {

std::atomic<int64_t> live_blocks = 0;

std::shared_ptr<std::byte> allocate(int /*device*/, int64_t nbytes) {
  std::shared_ptr<std::byte> block = cuda::scratch(nbytes);
  ++live_blocks;
  return {block.get(), [block](std::byte*) { --live_blocks; }};
}

// Stands for cuDNN, so that the stack's way to a library is taken too: a direction's tape follows the
// other's.
struct HostLibrary {
  static int64_t tape_size(const LayerShape& shape, const Schedule& schedule, int directions) {
    return directions * schedule.rows() * shape.tape_width();
  }

  template <class Args, class T>
  static Args direction_of(const WholeLayer<float>& layer, int direction, T* tape) {
    Args args{};
    args.shape = layer.shape;
    args.schedule = layer.schedule;
    args.reverse = direction == 1;
    args.weights = layer.weights[direction];
    args.x = {layer.x, layer.shape.input};
    const Matrix<T> tapes{tape, tape_size(layer.shape, layer.schedule, 1)};
    args.tape = LayerTape<T>::over(tapes.from(direction).data, layer.shape, layer.schedule.rows());
    return args;
  }

  static Matrix<float> state(const WholeLayer<float>& layer, float* all, int64_t width, int direction) {
    return Matrix<float>{all, width}.from(direction * layer.schedule.batch);
  }

  static void forward(const WholeLayer<float>& layer, float* y, float* tape) {
    const int64_t width = layer.shape.h_size();
    std::vector<float> work(cuda::forward_scratch(layer.shape, layer.schedule, false));
    for (int direction = 0; direction < std::ssize(layer.weights); ++direction) {
      auto args = direction_of<LayerForward<float>>(layer, direction, tape);
      args.y = {y + direction * width, std::ssize(layer.weights) * width};
      args.h = state(layer, layer.h, width, direction);
      args.c = state(layer, layer.c, layer.shape.c_size(), direction);
      cuda::forward(args, work.data(), {});
    }
  }

  static void backward(const WholeLayer<float>& layer, const float* tape, const float* dy, float* dx,
                       std::span<const LayerWeights<float>> d_weights) {
    const int64_t width = layer.shape.h_size();
    std::vector<float> work(cuda::backward_scratch(layer.shape, layer.schedule, 1));
    std::vector<float> zeros(width);
    std::vector<float> reverse_dx(layer.schedule.rows() * layer.shape.input);
    for (int direction = 0; direction < std::ssize(layer.weights); ++direction) {
      auto args = direction_of<LayerBackward<float>>(layer, direction, tape);
      args.dy = {dy == nullptr ? zeros.data() : dy + direction * width,
                 dy == nullptr ? 0 : std::ssize(layer.weights) * width};
      args.dh = state(layer, layer.h, width, direction);
      args.dc = state(layer, layer.c, layer.shape.c_size(), direction);
      args.wants_dh = true;
      args.dx = {direction == 0 ? dx : reverse_dx.data(), layer.shape.input};
      args.d_weights = d_weights[direction];
      cuda::backward(args, work.data(), {});
    }
    if (dx != nullptr) cuda::add(reverse_dx.data(), dx, {0, std::ssize(reverse_dx)});
  }
};

constexpr LayerLibrary<float> kLibrary{20, HostLibrary::tape_size, HostLibrary::forward,
                                       HostLibrary::backward};
constexpr Backend<float> kBackend = cuda::backend_with(&kLibrary);

constexpr CudaModule kHostModule{
    .version = "",
    .device_count = [] { return 1; },
    .describe =
        [](int) {
          return CudaDeviceInfo{"host", 1};
        },
    .allocate = allocate,
    .allocate_pinned = cuda::scratch,
    .allocate_scratch = [](const CudaQueue&, int64_t nbytes) { return cuda::scratch(nbytes); },
    .release_scratch = [] { return int64_t{0}; },
    .copy = [](const CudaQueue&, const std::byte* from, int64_t nbytes,
               std::byte* to) { cuda::copy(from, nbytes, to); },
    .fill = [](const CudaQueue&, std::byte value, int64_t nbytes,
               std::byte* to) { std::fill_n(to, nbytes, value); },
    .synchronize = [](const CudaQueue&) {},
    .export_memory =
        [](const CudaQueue&, std::byte*) {
          return CudaModule::Exported{"host", {}};
        },
    .await_export = [](std::string_view) { return 0; },
    .import_memory = [](int, std::string_view) -> std::shared_ptr<std::byte> {
      throw Error("only in one process");
    },
    .enter = [](const CudaQueue&, const char*) { return std::shared_ptr<void>(); },
    .backend = &kBackend};

}  // namespace

void OnCuda::SetUp() {
  use_cuda_module(on_gpu() ? nullptr : &kHostModule);
  const std::string reason = cuda_unavailable_reason();
  if (reason.empty()) return;
  ASSERT_EQ(std::getenv("RONDEL_TEST_NEEDS_GPU"), nullptr) << reason;
  GTEST_SKIP() << reason;
}

int64_t live_host_blocks() { return live_blocks; }

}  // namespace rondel::testing
