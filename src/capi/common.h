// What the files of the C interface share. Each function checks its pointers, calls the C++ API, and turns
// exceptions into statuses.
#pragma once

#include <atomic>
#include <cstdio>
#include <cstring>
#include <stdexcept>

#include "rondel/internal/arguments.h"
#include "rondel/rondel.h"
#include "rondel/stream.h"

namespace rondel::capi {

static_assert(RONDEL_BOOL == static_cast<int>(DType::bool_) &&
              RONDEL_UINT64 == static_cast<int>(DType::uint64));

inline thread_local char last_error[2048];

// Thread-local variables may allocate at their first use, so the callback is read only once any thread has
// one.
inline std::atomic<bool> has_had_callback{false};
struct CancelCallback {
  int (*should_stop)(void*);
  void* context;
};
inline thread_local CancelCallback cancel_callback;

// Runs `body`, and turns any exception into a status and the thread's last error.
template <class Body>
rondel_status guarded(const Body& body) noexcept {
  const auto report = [](rondel_status status, const char* message) {
    std::snprintf(last_error, sizeof last_error, "%s", message);
    return status;
  };
  try {
    std::optional<CancellationScope> scope;
    if (has_had_callback.load(std::memory_order_relaxed) && cancel_callback.should_stop != nullptr)
      scope.emplace([callback = cancel_callback] { return callback.should_stop(callback.context) != 0; });
    body();
    return RONDEL_OK;
  } catch (const Cancelled& error) {
    return report(RONDEL_CANCELLED, error.what());
  } catch (const Error& error) {
    return report(RONDEL_BAD_INPUT, error.what());
  } catch (const std::invalid_argument& error) {
    return report(RONDEL_BAD_ARGUMENT, error.what());
  } catch (const std::bad_alloc&) {
    return report(RONDEL_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return report(RONDEL_INTERNAL_ERROR, error.what());
  }
}

// Returns `pointer`, or throws if it is null.
template <class T>
T* present(T* pointer, const char* name) {
  if (pointer == nullptr) throw std::invalid_argument(std::string(name) + " is null");
  return pointer;
}
#define RONDEL_PRESENT(pointer) present(pointer, #pointer)

template <class T>
std::span<T> span_of(T* items, size_t count, const char* name) {
  return {count == 0 ? items : present(items, name), count};
}

inline TensorView to_view(const rondel_tensor& tensor) {
  if (tensor.dtype < 0 || tensor.dtype > RONDEL_UINT64)
    throw std::invalid_argument("a tensor's dtype is not a rondel_dtype");
  if (static_cast<size_t>(tensor.rank) > kMaxRank)
    throw std::invalid_argument("a tensor's rank is not from 0 to " + std::to_string(kMaxRank));
  return {tensor.data, static_cast<DType>(tensor.dtype),
          span_of(tensor.shape, tensor.rank, "a tensor's shape")};
}

inline Tensor to_tensor(const rondel_tensor& tensor) {
  const TensorView view = to_view(tensor);
  span_of(static_cast<const char*>(view.data), view.numel(), "a tensor's data");
  return view.clone();
}

inline rondel_tensor from_view(const TensorView& view) {
  return {view.data, static_cast<int32_t>(view.dtype), std::ssize(view.shape), view.shape.data()};
}

inline void to_views(const rondel_tensor* tensors, size_t count, std::vector<TensorView>& views) {
  views.clear();
  for (const rondel_tensor& tensor : span_of(tensors, count, "inputs")) views.push_back(to_view(tensor));
}

// Ports in their C form, with the names and shapes that they point to.
struct Ports {
  std::vector<Port> own;
  std::vector<Shape> shapes;
  std::vector<rondel_port> ports;

  explicit Ports(std::vector<Port> from) : own(std::move(from)), shapes(own.size()) {
    for (const Port& port : own) {
      Shape& shape = shapes[ports.size()] = shape_with(port, -1);
      ports.push_back({port.name.c_str(), static_cast<int32_t>(port.dtype),
                       port.shape ? std::ssize(shape) : -1, shape.data()});
    }
  }
};

// Returns a list through a C function's two output parameters.
template <class T>
void give(const std::vector<T>& list, const T** items, size_t* count) {
  *RONDEL_PRESENT(items) = list.data();
  *RONDEL_PRESENT(count) = list.size();
}

// Sets *result to what `make` returns, or to null if that throws.
template <class T, class Make>
rondel_status create(T** result, const Make& make) {
  return guarded([&] {
    *RONDEL_PRESENT(result) = nullptr;
    *result = new T(make());
  });
}

// The caller's options. Those that its release lacks are zero.
inline rondel_options read_options(const rondel_options* given) {
  rondel_options options = RONDEL_OPTIONS_INIT;
  if (given == nullptr) return options;
  if (given->size < sizeof given->size || given->size > sizeof options)
    throw std::invalid_argument(
        "the options are of a later release, or do not start from RONDEL_OPTIONS_INIT");
  std::memcpy(&options, given, given->size);
  return options;
}

inline StreamOptions stream_options(const rondel_options& options) {
  return {.threads = options.threads == 0 ? 1 : options.threads,
          .precision = parse_optional_precision(options.precision)};
}

// Marks a handle as busy for a scope, as its own buffers need.
class Turn {
 public:
  explicit Turn(std::atomic<bool>& is_busy) : is_busy_(is_busy) {
    if (is_busy.exchange(true, std::memory_order_acquire))
      throw Error("the stream is in another call; give each thread its own");
  }
  Turn(const Turn&) = delete;
  ~Turn() { is_busy_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool>& is_busy_;
};

// Returns a stream's results, through `tensors`, which has room for them.
inline void give_results(const Stream& stream, std::vector<rondel_tensor>& tensors,
                         const rondel_tensor** items, size_t* count) {
  for (size_t k = 0; k < tensors.size(); ++k) tensors[k] = from_view(stream.results()[k]);
  give(tensors, items, count);
}

}  // namespace rondel::capi

// NOLINTBEGIN(readability-identifier-naming)
struct rondel_model {
  rondel::Model model;
  rondel::capi::Ports inputs{model.inputs()};
  rondel::capi::Ports outputs{model.outputs()};
};

struct rondel_results {
  std::vector<rondel::Tensor> own;
  std::vector<rondel_tensor> tensors;

  rondel_results(std::vector<rondel::Tensor> from) : own(std::move(from)) {
    for (const rondel::Tensor& tensor : own) tensors.push_back(rondel::capi::from_view(view_of(tensor)));
  }
};

// NOLINTEND(readability-identifier-naming)
