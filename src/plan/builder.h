// Collects the steps for inputs of known sizes. Steps whose inputs are all constant run while building, and
// only if their results are needed.
#pragma once

#include <deque>
#include <functional>
#include <memory>

#include "plan/program.h"

namespace rondel::plan {

struct PackCache;

// Thrown for a value that must be known while building, but changes inside a nested routine.
struct NotInvariant {};

struct Routine {
  Program program;  // its ports are the parameters, the results and the captures, in that order
  std::vector<Spec> results;
  Values captures;  // the enclosing routines' buffers that it reads
};

class Builder {
 public:
  struct Options {
    int64_t memory_limit;
    int threads = 1;
    PackCache* cache = nullptr;
  };

  explicit Builder(const Options& options) : options_(options), backend_(cpu_backend()) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  const Backend<float>& backend() const { return backend_; }
  int threads() const { return depth_ > 1 ? 1 : options_.threads; }

  // Throws if a value like this, dense, would be past the limits.
  int64_t checked_nbytes(DType dtype, const Shape& shape) const;
  // Counts memory that the builder or a step is about to take.
  void charge(int64_t count, int64_t bytes_each);
  // Counts a node, and says which one the next steps are for. Returns the one before.
  const Origin* enter(const Origin* origin);

  // For a step to write. `order` gives the axes from the outermost in memory, if not row-major.
  Value allocate(DType dtype, const Shape& shape, const Axes& order = {});
  Value constant(const Tensor& tensor, int64_t weight = -1);
  Value scalar(double number, DType dtype = DType::float32);
  template <class T>
  Value vector(const std::vector<T>& numbers) {
    const Tensor tensor = fresh({std::ssize(numbers)}, dtype_of<T>);
    std::copy(numbers.begin(), numbers.end(), tensor.data<T>());
    return constant(tensor);
  }
  Tensor fresh(const Shape& shape, DType dtype);

  template <class Kind, class... Arguments>
  Kind& emit(Arguments&&... arguments) {
    return static_cast<Kind&>(add(new Kind(std::forward<Arguments>(arguments)...)));
  }

  // The values of x. If they vary, these are the example's, and the program gets a guard on them.
  Tensor known(const Value& x);
  std::vector<int64_t> known_integers(const Value& x);

  // `size` floats that `fill` makes from constant `sources`, once for the model. `recipe` says how.
  Value packed(std::string recipe, const Values& sources, int64_t size,
               const std::function<void(float*)>& fill);

  // Builds a program of what `body` does with dense parameters. The outermost needs an example of each.
  Routine routine(const std::vector<Spec>& parameters, const std::function<Values(const Values&)>& body,
                  std::span<const void* const> examples = {});

  // For the constant weights of the next products.
  Precision precision = Precision::ieee;
  // Whether data, and not only sizes and settings, decides which steps run.
  bool decides_on_data = false;
  // For each step whose results draw on a whole axis, its size. An axis that none follows is not mixed.
  std::vector<int64_t> mixed_sizes;

 private:
  Step& add(Step* step);
  void evaluate(Buffer& buffer);
  Routine finish(const Values& results, int parameters);

  Options options_;
  const Backend<float>& backend_;
  std::deque<Buffer> buffers_;
  std::vector<std::unique_ptr<Step>> steps_;  // by sequence, until a program takes them
  std::vector<std::vector<Step*>> scopes_;    // the steps of each open routine
  size_t depth_ = 0;
  const Origin* origin_ = nullptr;
  int64_t charged_ = 0;
  int64_t nodes_ = 0;
};

}  // namespace rondel::plan
