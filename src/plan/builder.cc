#include "plan/builder.h"

#include <algorithm>
#include <unordered_set>

#include "base/checksum.h"
#include "base/fail.h"
#include "base/float_mode.h"
#include "base/restore.h"
#include "plan/compile.h"
#include "plan/contents.h"
#include "plan/operations.h"
#include "plan/weight_cache.h"
#include "rondel/execution.h"
#include "system/process.h"
#include "threading/cancellation.h"

namespace rondel::plan {
namespace {

constexpr int64_t kMostSettings = 16;  // the most integers in an input that counts as a setting, not data
constexpr int64_t kTypicalStepBytes = 640;
constexpr int64_t kLeastSharedBytes = 16 << 10;  // smaller derived constants are not worth looking up

}  // namespace

std::vector<Step*> live_steps(const std::vector<Step*>& steps, const Values& results) {
  std::unordered_set<const Buffer*> needed;
  for (const Value& result : results) needed.insert(result.buffer);
  std::vector<Step*> live;
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    const auto is_needed = [&](const Value& x) { return needed.contains(x.buffer) || x.buffer->is_input(); };
    if ((*step)->writes > 0 && std::ranges::none_of((*step)->written(), is_needed)) continue;
    live.push_back(*step);
    for (const Value& x : (*step)->operands) {
      if (x.buffer->varies) needed.insert(x.buffer);
    }
  }
  std::ranges::reverse(live);
  return live;
}

Size Builder::checked_nbytes(DType dtype, const Sizes& shape) const {
  if (shape.size() > kMaxRank) fail("a value has ", shape.size(), " axes, the limit is ", kMaxRank);
  // Empty axes count as one, so that no part of a shape can overflow later.
  Size nbytes = item_size(dtype);
  bool is_empty = false;
  for (const Size& size : shape) {
    if (size < 0) fail("a value has the shape ", example_text(shape), ", with a negative size");
    if (size < 1) {
      is_empty = true;
    } else if (!apply(SizeOp::multiply, nbytes.example(), size.example()) ||
               (nbytes *= size) > options_.memory_limit) {
      fail("a value of shape ", example_text(shape), " is past the memory limit of ", options_.memory_limit,
           " bytes");
    }
  }
  return is_empty ? 0 : nbytes;
}

void Builder::charge(int64_t count, int64_t bytes_each) {
  charged_ = checked_add(charged_, checked_multiply(count, bytes_each));
  if (charged_ > options_.memory_limit)
    fail("planning needs more than the memory limit of ", options_.memory_limit, " bytes");
}

Value Builder::allocate(DType dtype, Sizes shape, const Axes& order) {
  for (Size& size : shape) size = settled(size);
  const Size nbytes = checked_nbytes(dtype, shape);
  charge(1, 2 * sizeof(Buffer));
  Buffer& buffer = buffers_.emplace_back(Buffer{this, product_of(shape), nbytes, depth()});
  buffer.varies = !nbytes.is_number();
  Sizes strides = order.empty() ? row_major_strides(shape)
                                : picked(row_major_strides(picked(shape, order)), inverse_of(order));
  return {&buffer, dtype, std::move(shape), std::move(strides)};
}

Value Builder::allocate_varying(const Spec& spec) {
  Value x = allocate(spec.dtype, spec.shape);
  x.buffer->varies = true;
  return x;
}

Value Builder::parameter(const Spec& spec) {
  Value x = allocate_varying(spec);
  x.buffer->depends_on = Dependence::data;
  return x;
}

Value Builder::input(const TensorView& example, const Shape& expected) {
  Sizes shape = sizes.add_input(example);
  for (size_t axis = 0; shape.size() == expected.size() && axis < shape.size(); ++axis) {
    if (expected[axis] >= 0 && shape[axis] == expected[axis]) shape[axis] = expected[axis];
  }
  Value x = parameter({example.dtype, shape});
  x.buffer->port = inputs_++;
  if (!is_floating(x.dtype) && x.numel().is_number() && x.numel() <= kMostSettings)
    x.buffer->depends_on = Dependence::settings;
  return x;
}

Value Builder::constant(const Tensor& tensor, int64_t weight) {
  Value value = allocate(tensor.dtype(), sizes_of(tensor.shape()));
  if (!tensor.is_contiguous()) value.strides = sizes_of(tensor.strides());
  value.buffer->weight = weight;
  value.buffer->is_known = true;
  value.buffer->data = tensor.raw_data();
  value.buffer->storage = tensor.storage();
  return value;
}

Value Builder::scalar(double number, DType dtype) {
  if (dtype == DType::float32) {
    Value& known = scalars_[std::bit_cast<uint32_t>(static_cast<float>(number))];
    if (!known) known = selected(vector<float>({static_cast<float>(number)}), 0, 0);
    return known;
  }
  return cast_to(selected(vector<double>({number}), 0, 0), dtype);
}

Tensor Builder::fresh(const Shape& shape, DType dtype) {
  charge(checked_nbytes(dtype, sizes_of(shape)).fixed(), 1);
  return Tensor::empty(shape, dtype);
}

Step& Builder::add(Step* step, bool reads_open_sizes) {
  std::unique_ptr<Step> owned(step);
  step->sequence = steps_.size();
  step->origin = origin_;
  steps_.push_back(std::move(owned));
  charge(1, kTypicalStepBytes);
  const auto written = step->written();
  const bool varies = reads_open_sizes || !std::ranges::all_of(step->operands, &Value::is_constant);
  Dependence depends_on = Dependence::sizes;
  for (const Value& x : step->operands) depends_on = std::max(depends_on, x.buffer->depends_on);
  if (!written.empty() && std::ranges::all_of(written, [](const Value& x) { return x.numel() == 0; }))
    return *step;
  for (const Value& x : written) {
    x.buffer->varies = varies;
    x.buffer->depends_on = depends_on;
    x.buffer->writers.push_back(step);
  }
  scopes_.back().steps.push_back(step);
  return *step;
}

void Builder::evaluate(Buffer& buffer) {
  if (buffer.is_known) return;
  std::vector<Buffer*> made;
  const std::vector<Step*> needed = steps_towards(buffer, [&](Buffer& each) {
    if (each.is_known) return true;
    const int64_t nbytes = each.nbytes.fixed();
    charge(nbytes, 1);
    each.storage = Storage(nbytes);
    each.data = each.storage.data();
    system::populate(each.storage.data(), nbytes);
    made.push_back(&each);
    return false;
  });
  const IeeeFloatMode mode;
  const uintptr_t no_base = 0;
  for (Step* const step : needed) {
    step->prepare();
    step->addresses.clear();
    for (const Value& x : step->operands) step->addresses.push_back(constant_address(x));
    Fault fault;
    step->run({&no_base, kNoOpenSizes, fault, {.is_cancellable = true}});
    poll_cancellation();
    throw_if_cancelled();
    if (fault) step->origin == origin_ ? fail(fault.step->explain(fault)) : fault.raise();
  }
  for (Buffer* const each : made) each->is_known = true;
}

Tensor Builder::known(const Value& x) {
  const Shape shape = fixed(x.shape);
  if (x.numel() == 0) return Tensor::empty(shape, x.dtype);
  const Value whole = dense(x);
  if (!whole.is_constant()) throw NeedsRun();
  evaluate(*whole.buffer);
  auto* const first = const_cast<std::byte*>(whole.buffer->data) + whole.offset.fixed() * item_size(x.dtype);
  return {Storage::adopt({whole.buffer->storage.hold(), first}, product_of(shape) * item_size(x.dtype)),
          shape, x.dtype};
}

Value Builder::packed(std::string recipe, const Values& sources, int64_t size,
                      const std::function<void(float*)>& fill) {
  recipe.append(" ").append(version()).append(" ").append(backend_.name);
  for (const Value& source : sources) {
    recipe += " " + example_text(source.shape);
    if (!source) continue;
    if (source.buffer->weight >= 0) {
      recipe += example_text({source.buffer->weight, source.offset}) + example_text(source.strides);
    } else {
      const Tensor values = known(source);
      recipe += checksum(values.raw_data(), values.nbytes());
    }
  }
  const std::string key = checksum(recipe.data(), std::ssize(recipe));
  const Shape shape{round_up(size, 16)};  // whole cache lines, so that a file can align them
  Tensor tensor = options_.cache == nullptr ? Tensor() : options_.cache->find(key);
  if (tensor.defined() && tensor.shape() == shape) return constant(tensor);

  tensor = fresh(shape, DType::float32);
  system::populate(tensor.raw_data(), tensor.nbytes());
  tensor.storage().fill({});
  // The temporary buffers of `fill` are freed at once, so that the next packing can reuse their pages.
  const size_t first = buffers_.size();
  fill(tensor.data());
  for (size_t i = first; i < buffers_.size(); ++i) buffers_[i].storage = {};
  scalars_.clear();  // some may have been among them
  if (std::ranges::any_of(sources, [](const Value& x) { return x && x.buffer->weight < 0; }))
    held_bytes += tensor.nbytes();
  return constant(options_.cache == nullptr ? tensor : options_.cache->add(key, tensor));
}

// Makes a constant last for a compiled routine. One that steps have derived is shared with the other plans.
void Builder::keep(Buffer& constant) {
  evaluate(constant);
  if (std::exchange(constant.is_kept, true)) return;
  const int64_t nbytes = constant.nbytes.fixed();
  const std::byte* const own = constant.data;
  if (!constant.writers.empty() && nbytes >= kLeastSharedBytes && options_.cache != nullptr) {
    const Tensor shared = options_.cache->add(std::string(WeightCache::kDerived) + checksum(own, nbytes),
                                              {constant.storage, {nbytes}, DType::uint8});
    if (std::ranges::equal(std::span(own, nbytes), std::span(shared.raw_data(), shared.nbytes()))) {
      constant.storage = shared.storage();
      constant.data = shared.raw_data();
    }
  }
  if (!constant.writers.empty() && constant.data == own) held_bytes += nbytes;
  constants.push_back(constant.storage);
}

void Builder::within(Body& body, const std::function<void()>& work) {
  const Restore<const Origin*> origin{origin_};
  scopes_.push_back({std::move(body.steps), body.threads});
  const auto close = [](Builder* builder) { builder->scopes_.pop_back(); };
  const std::unique_ptr<Builder, decltype(close)> scope(this);
  work();
  body.steps = std::move(scopes_.back().steps);
}

void Builder::adopt(Step& step) {
  for (const Value& x : step.written()) x.buffer->scope = depth();
  scopes_.back().steps.push_back(&step);
}

Routine Builder::compile_nested(Body& body) {
  int ports = 0;
  for (const Value& x : body.parameters) x.buffer->port = ports++;
  Routine routine;
  within(body, [&] { routine = compiled(body.results, ports); });
  return routine;
}

Routine Builder::compiled(const Values& results, int parameters) {
  Routine routine;
  Values outputs;
  int ports = parameters;
  for (const Value& result : results) {
    outputs.emplace_back(parameter(result.spec())).buffer->port = ports++;
    copy_into(outputs.back(), result);
    routine.results.push_back(result.spec());
  }
  Steps steps;
  for (const Step* const step : live_steps(scopes_.back().steps, outputs)) {
    for (const Value& x : step->operands) {
      if (!x.buffer->varies) keep(*x.buffer);
    }
    steps.push_back(std::move(steps_[step->sequence]));
  }
  held_bytes += std::ssize(steps) * kTypicalStepBytes;
  compile(std::move(steps), depth(), ports, routine);
  if (routine.arena_bytes > options_.memory_limit)
    fail("a run needs ", routine.arena_bytes.example(), " bytes, the memory limit is ",
         options_.memory_limit);
  return routine;
}

}  // namespace rondel::plan
