// One call of a stack on a caller's tensors: check them, take working memory, bring the rows into packed
// order, run, and put the results back.
#pragma once

#include <span>

#include "backend/executor.h"
#include "rnn/batch.h"
#include "rnn/stack.h"
#include "rondel/rnn.h"

namespace rondel {

// Owns a block of memory and a Layout, whose constructor takes its buffers from an arena over that block. The
// Layout is constructed twice: first to count the bytes, and then to use them.
template <class T, class Layout>
class Workspace {
 public:
  // allocate(nbytes) returns a Storage. `args` go to the Layout's constructor, before the arena.
  template <class Allocate, class... Args>
  explicit Workspace(const Allocate& allocate, const Args&... args)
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

template <class T>
struct Call {
  const Executor& executor;
  const Stack<T>& stack;
  const Batch& batch;
  const RnnInput& input;

  Shape tape_shape() const;
  // Allocates the tensors that `forward` fills, with a tape if the input is for training.
  RnnOutput allocate_output() const;
  void forward(RnnOutput& output) const;
  void backward(const Tensor& tape, const RnnOutputGradients& upstream, const RnnGradients& gradients) const;
  RnnDropoutMasks dropout_masks() const;
};

}  // namespace rondel
