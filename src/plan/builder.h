// Builder collects the steps of a plan. Steps whose inputs are all constant run while building, and only if
// their results are needed.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>

#include "plan/program.h"
#include "plan/size_trace.h"

namespace rondel::plan {

class WeightCache;

// Dead-code elimination: keeps the steps that the results need, that write to a port, or that only check.
std::vector<Step*> live_steps(const std::vector<Step*>& steps, const Values& results);

// A compiled function: a whole model, a loop's body or a branch.
struct Routine {
  Program program;  // its ports are the parameters, the results and the captures, in that order
  std::vector<Spec> results;
  Values captures;  // the buffers of enclosing routines that this one reads
  Size arena_bytes;
  Size threads;  // these two are as in the program
  Size shared_work;
};

// The steps of a loop's body or of a branch, before they are compiled.
struct Body {
  Values parameters;
  Values results;
  std::vector<Step*> steps;
  int threads = 1;  // the most that a step may use
};

class Builder {
 public:
  struct Options {
    int64_t memory_limit;  // in bytes
    int threads = 1;
    WeightCache* cache = nullptr;  // where the model's plans share what they make from its weights
  };

  explicit Builder(const Options& options)
      : options_(options), backend_(cpu_backend()), scopes_{{{}, options.threads}} {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  const Backend<float>& backend() const { return backend_; }
  // The most threads that a step may use.
  int threads() const { return scopes_.back().threads; }
  // How many routines deep the next step is; 0 is the outermost.
  int depth() const { return static_cast<int>(scopes_.size()) - 1; }

  // The bytes in a dense value of this dtype and shape. Throws if it is past the limits on rank or memory.
  Size checked_nbytes(DType dtype, const Sizes& shape) const;
  // Counts memory that the builder or a step is about to allocate. Throws past the memory limit.
  void charge(int64_t count, int64_t bytes_each);
  // Attributes the next steps to this node. Returns the previous one.
  const Origin* enter(const Origin* origin) { return std::exchange(origin_, origin); }

  // The next input of the plan, with the example's dtype and rank. Its sizes are open, apart from any
  // that equal those of `expected`.
  Value input(const TensorView& example, const Shape& expected);
  // A new value for a step to write. `order` lists the axes from the outermost in memory; empty is row-major.
  Value allocate(DType dtype, Sizes shape, const Axes& order = {});
  // As `allocate`, but the step that writes it never runs while building, even if it reads only constants.
  Value allocate_varying(const Spec& spec);
  // A value that shares the tensor's memory. `weight` becomes Buffer::weight.
  Value constant(const Tensor& tensor, int64_t weight = -1);
  Value scalar(double number, DType dtype = DType::float32);
  template <class T>
  Value vector(const std::vector<T>& numbers) {
    const Tensor tensor = fresh({std::ssize(numbers)}, dtype_of<T>);
    std::copy(numbers.begin(), numbers.end(), tensor.data<T>());
    return constant(tensor);
  }
  // An uninitialised tensor that counts towards the memory limit.
  Tensor fresh(const Shape& shape, DType dtype);

  // Constructs a step of the class `Kind`, and appends it to the current routine.
  template <class Kind, class... Arguments>
  Kind& emit(Arguments&&... arguments) {
    const int64_t before = sizes.open_bindings();
    Step* const step = new Kind(std::forward<Arguments>(arguments)...);
    return static_cast<Kind&>(add(step, sizes.open_bindings() > before));
  }

  // Computes the contents of a constant now. contents.h has the contents of values that vary.
  Tensor known(const Value& x);
  // Runs the steps that a buffer depends on, which must not vary, so that Buffer::data is known.
  void evaluate(Buffer& buffer);

  // Packed weights: `size` floats that `fill` makes from the constant `sources`, once for all the model's
  // plans. `recipe` names the way of packing, and is part of the cache key.
  Value packed(std::string recipe, const Values& sources, int64_t size,
               const std::function<void(float*)>& fill);

  // Calls `work`, and appends the steps that it emits to `body`, a routine nested in the current one.
  void within(Body& body, const std::function<void()>& work);
  // A dense value that the current routine is given.
  Value parameter(const Spec& spec);
  // Moves a step from a nested body, with the buffers that it writes, to the end of the current routine.
  void adopt(Step& step);
  Routine compile_nested(Body& body);
  // Compiles the steps of the outermost routine, whose parameters are the inputs.
  Routine finish(const Values& results) { return compiled(results, inputs_); }

  // The precision for the constant weights of the matmuls that are emitted next.
  Precision precision = Precision::ieee;
  SizeTrace sizes;
  // The constants that the compiled routines read, which their owner must keep alive.
  std::vector<Storage> constants;
  // About how much memory the compiled routines hold, apart from weights and what other plans had made.
  int64_t held_bytes = 0;
  // How many branches have been decided by settings. Each one doubles the plans that a model may need.
  int decided_branches = 0;

 private:
  Step& add(Step* step, bool reads_open_sizes);

  void keep(Buffer& constant);
  Routine compiled(const Values& results, int parameters);

  struct Scope {
    std::vector<Step*> steps;
    int threads;
  };

  Options options_;
  const Backend<float>& backend_;
  std::deque<Buffer> buffers_;
  std::vector<std::unique_ptr<Step>> steps_;  // indexed by Step::sequence, until a program takes them
  std::vector<Scope> scopes_;                 // one for each open routine
  std::map<uint32_t, Value> scalars_;         // the float32 constants of one number, by their bits
  const Origin* origin_ = nullptr;
  int64_t charged_ = 0;
  int inputs_ = 0;
};

}  // namespace rondel::plan
