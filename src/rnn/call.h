// One call of a stack on a caller's tensors: check them, take working memory, bring the rows into packed
// order, run on threads, and put the results back.
#pragma once

#include <span>

#include "rnn/batch.h"
#include "rnn/stack.h"
#include "rondel/rnn.h"

namespace rondel {

// Holds a Layout, which takes its buffers from an arena as it is constructed, and the memory under it.
template <class T, class Layout>
class Workspace {
 public:
  template <class... Args>
  explicit Workspace(Storage (*allocate)(int64_t nbytes), const Args&... args)
      : block_(allocate(count_bytes(args...))), layout_(lay_out(args...)) {}

  const Layout* operator->() const { return &layout_; }

 private:
  template <class... Args>
  static int64_t count_bytes(const Args&... args) {
    Arena<T> counter;
    [[maybe_unused]] const Layout counted(args..., counter);
    return counter.used * int64_t{sizeof(T)};
  }

  template <class... Args>
  Layout lay_out(const Args&... args) const {
    Arena<T> arena{reinterpret_cast<T*>(block_.data())};
    return Layout(args..., arena);
  }

  Storage block_;
  Layout layout_;
};

// y, h and c, and the tape if `with_tape`.
RnnOutput allocate_output(const RnnConfig& config, const Batch& batch, DType dtype, bool with_tape);

template <class T>
void call_forward(const Stack<T>& stack, const Batch& batch, const RnnInput& input, RnnOutput& output,
                  const RunOptions& options);

template <class T>
void call_backward(const Stack<T>& stack, const Batch& batch, const RnnInput& input, const Tensor& tape,
                   const RnnOutputGradients& upstream, const RnnGradients& gradients,
                   const RunOptions& options);

}  // namespace rondel
