#include "plan/builder.h"

#include <algorithm>
#include <cstring>
#include <unordered_set>

#include "base/checksum.h"
#include "base/fail.h"
#include "base/float_mode.h"
#include "base/restore.h"
#include "base/system.h"
#include "plan/compile.h"
#include "plan/operations.h"
#include "plan/pack_cache.h"
#include "rondel/execution.h"

namespace rondel::plan {
namespace {

constexpr int64_t kMaxLoweredNodes = int64_t{1} << 22;
constexpr int64_t kMostSettings = 16;  // integers in an input that is taken for a setting, not for data

class Guard : public Step {
 public:
  Guard(const Value& x, const Tensor& expected)
      : Step({}, {x}), expected_(expected.raw_data(), expected.raw_data() + expected.nbytes()) {}

  bool is_guard() const override { return true; }
  void run(const Frame& frame) const override {
    if (std::memcmp(at<std::byte>(frame, 0), expected_.data(), expected_.size()) != 0)
      frame.fault.step = this;
  }

 private:
  std::vector<std::byte> expected_;
};

}  // namespace

int64_t Builder::checked_nbytes(DType dtype, const Shape& shape) const {
  if (shape.size() > kMaxRank) fail("a value has ", shape.size(), " axes, the limit is ", kMaxRank);
  // Empty axes count as one, so that no part of a shape can overflow later.
  int64_t nbytes = item_size(dtype);
  for (const int64_t size : shape) {
    if (size < 0) fail("a value has the shape ", bracketed(shape), ", with a negative size");
    if (__builtin_mul_overflow(nbytes, std::max<int64_t>(size, 1), &nbytes) ||
        nbytes > options_.memory_limit) {
      fail("a value of shape ", bracketed(shape), " is past the memory limit of ", options_.memory_limit,
           " bytes");
    }
  }
  return product_of(shape) * item_size(dtype);
}

void Builder::charge(int64_t count, int64_t bytes_each) {
  charged_ = checked_add(charged_, checked_multiply(count, bytes_each));
  if (charged_ > options_.memory_limit)
    fail("planning needs more than the memory limit of ", options_.memory_limit, " bytes");
}

const Origin* Builder::enter(const Origin* origin) {
  if (++nodes_ > 2 * kMaxLoweredNodes)
    fail("with its loops unrolled, the graph has more nodes than the limit of ", kMaxLoweredNodes);
  return std::exchange(origin_, origin);
}

Value Builder::allocate(DType dtype, const Shape& shape, const Axes& order) {
  const int64_t nbytes = checked_nbytes(dtype, shape);
  charge(1, 2 * sizeof(Buffer));
  Buffer& buffer = buffers_.emplace_back(Buffer{this, product_of(shape), nbytes, static_cast<int>(depth_)});
  return {&buffer, dtype, shape,
          order.empty() ? row_major_strides(shape)
                        : picked(row_major_strides(picked(shape, order)), inverse_of(order))};
}

Value Builder::constant(const Tensor& tensor, int64_t weight) {
  Value value = allocate(tensor.dtype(), tensor.shape());
  if (!tensor.is_contiguous()) value.strides = tensor.strides();
  value.buffer->weight = weight;
  value.buffer->is_known = true;
  value.buffer->data = tensor.raw_data();
  value.buffer->storage = tensor.storage();
  return value;
}

Value Builder::scalar(double number, DType dtype) {
  if (dtype == DType::float32) return selected(vector<float>({static_cast<float>(number)}), 0, 0);
  return cast_to(selected(vector<double>({number}), 0, 0), dtype);
}

Tensor Builder::fresh(const Shape& shape, DType dtype) {
  charge(checked_nbytes(dtype, shape), 1);
  return Tensor::empty(shape, dtype);
}

Step& Builder::add(Step* step) {
  constexpr int64_t typical_step = 512;
  std::unique_ptr<Step> owned(step);
  step->sequence = steps_.size();
  step->origin = origin_;
  steps_.push_back(std::move(owned));
  charge(1, typical_step);
  const auto written = std::span(step->operands).first(step->writes);
  const bool varies = std::ranges::any_of(step->operands, [](const Value& x) { return x.buffer->varies; });
  const bool from_data =
      std::ranges::any_of(step->operands, [](const Value& x) { return x.buffer->from_data; });
  if (!written.empty() && std::ranges::all_of(written, [](const Value& x) { return x.numel() == 0; }))
    return *step;
  for (const Value& x : written) {
    x.buffer->varies = varies;
    x.buffer->from_data = from_data;
    x.buffer->writers.push_back(step);
  }
  if (depth_ > 0) scopes_[depth_ - 1].push_back(step);
  return *step;
}

void Builder::evaluate(Buffer& buffer) {
  if (buffer.is_known) return;
  std::vector<Step*> needed;
  std::unordered_set<Buffer*> made;
  for (std::vector<Buffer*> pending{&buffer}; !pending.empty();) {
    Buffer& next = *pending.back();
    pending.pop_back();
    if (next.is_known || !made.insert(&next).second) continue;
    charge(next.nbytes, 1);
    next.storage = Storage(next.nbytes);
    next.data = next.storage.data();
    system::populate(next.storage.data(), next.nbytes);
    for (Step* const writer : next.writers) {
      needed.push_back(writer);
      for (const Value& x : writer->operands) pending.push_back(x.buffer);
    }
  }
  std::ranges::sort(needed, {}, &Step::sequence);
  needed.erase(std::unique(needed.begin(), needed.end()), needed.end());
  const IeeeFloatMode mode;
  const uintptr_t no_base = 0;
  for (Step* const step : needed) {
    step->prepare();
    step->addresses.clear();
    for (const Value& x : step->operands) step->addresses.push_back(constant_address(x));
    Fault fault;
    step->run({&no_base, fault, {}});
    if (fault) step->origin == origin_ ? fail(fault.step->explain(fault)) : fault.raise();
  }
  for (Buffer* const each : made) each->is_known = true;
}

Tensor Builder::known(const Value& x) {
  if (x.numel() == 0) return Tensor::empty(x.shape, x.dtype);
  if (x.buffer->varies && x.buffer->scope > 1) throw NotInvariant();
  // The copy and the guard belong to the outermost routine.
  const Restore<size_t> depth{depth_};
  depth_ = std::min<size_t>(depth_, 1);
  const Value whole = dense(x);
  evaluate(*whole.buffer);
  auto* const first = const_cast<std::byte*>(whole.buffer->data) + whole.offset * item_size(x.dtype);
  const int64_t nbytes = x.numel() * item_size(x.dtype);
  Tensor tensor(Storage::adopt({whole.buffer->storage.hold(), first}, nbytes), x.shape, x.dtype);
  if (x.buffer->varies) emit<Guard>(whole, tensor);
  decides_on_data = decides_on_data || x.buffer->from_data;
  return tensor;
}

std::vector<int64_t> Builder::known_integers(const Value& x) { return numbers_in<int64_t>(known(x)); }

Value Builder::packed(std::string recipe, const Values& sources, int64_t size,
                      const std::function<void(float*)>& fill) {
  recipe.append(" ").append(version()).append(" ").append(backend_.name);
  for (const Value& source : sources) {
    recipe += " " + bracketed(source.shape);
    if (!source) continue;
    if (source.buffer->weight >= 0) {
      recipe += bracketed({source.buffer->weight, source.offset}) + bracketed(source.strides);
    } else {
      const Tensor values = known(source);
      recipe += checksum(values.raw_data(), values.nbytes());
    }
  }
  const std::string key = checksum(recipe.data(), std::ssize(recipe));
  const Shape shape{round_up(size, 16)};  // whole cache lines, so that a file can align them
  const auto make = [&] {
    Tensor tensor = fresh(shape, DType::float32);
    system::populate(tensor.raw_data(), tensor.nbytes());
    tensor.storage().fill({});
    // What `fill` makes on the way is freed at once, so that the next can use the same pages.
    const size_t first = buffers_.size();
    fill(tensor.data());
    for (size_t i = first; i < buffers_.size(); ++i) buffers_[i].storage = {};
    return tensor;
  };
  if (options_.cache == nullptr) return constant(make());
  PackCache& cache = *options_.cache;
  const std::lock_guard lock(cache.mutex);
  if (const auto found = cache.loaded.find(key);
      found != cache.loaded.end() && found->second.shape() == shape)
    return constant(found->second);
  std::shared_ptr<const Tensor> tensor = cache.made[key].lock();
  if (tensor == nullptr) cache.made[key] = tensor = std::make_shared<const Tensor>(make());
  return constant({Storage::adopt({tensor, tensor->raw_data()}, tensor->nbytes()), shape, DType::float32});
}

Routine Builder::routine(const std::vector<Spec>& parameters,
                         const std::function<Values(const Values&)>& body,
                         std::span<const void* const> examples) {
  const Restore<const Origin*> origin{origin_};
  const Restore<size_t> depth{depth_};
  const bool is_outermost = depth_ == 0;
  scopes_.resize(++depth_);
  scopes_.back().clear();
  Values arguments;
  for (const auto& [dtype, shape] : parameters) {
    Buffer& buffer = *arguments.emplace_back(allocate(dtype, shape)).buffer;
    buffer.port = static_cast<int>(arguments.size()) - 1;
    buffer.varies = true;
    buffer.from_data = !is_outermost || is_floating(dtype) || buffer.size > kMostSettings;
    buffer.is_known = is_outermost;
    if (is_outermost) buffer.data = static_cast<const std::byte*>(examples[buffer.port]);
  }
  return finish(body(arguments), static_cast<int>(parameters.size()));
}

Routine Builder::finish(const Values& results, int parameters) {
  Routine routine;
  std::unordered_set<const Buffer*> needed;
  int ports = parameters;
  for (const Value& result : results) {
    const Value port = allocate(result.dtype, result.shape);
    port.buffer->port = ports++;
    port.buffer->varies = true;
    copy_into(port, result);
    needed.insert(port.buffer);
    routine.results.push_back(result.spec());
  }
  std::vector<Step*> live;
  const std::vector<Step*>& scope = scopes_[depth_ - 1];
  for (int64_t i = std::ssize(scope) - 1; i >= 0; --i) {
    Step* const step = scope[i];
    const auto is_needed = [&](const Value& x) { return needed.contains(x.buffer); };
    if (step->writes > 0 && std::ranges::none_of(std::span(step->operands).first(step->writes), is_needed))
      continue;
    live.push_back(step);
    for (const Value& x : step->operands)
      x.buffer->varies ? void(needed.insert(x.buffer)) : evaluate(*x.buffer);
  }
  Steps steps;
  for (auto step = live.rbegin(); step != live.rend(); ++step)
    steps.push_back(std::move(steps_[(*step)->sequence]));
  compile(std::move(steps), static_cast<int>(depth_), ports, routine);
  if (routine.program.arena_bytes > options_.memory_limit) {
    fail("a run needs ", routine.program.arena_bytes, " bytes, the memory limit is ", options_.memory_limit);
  }
  return routine;
}

}  // namespace rondel::plan
