#include "math/distributions.h"
#include "math/philox.h"
#include "random/offsets.h"
#include "rondel/internal/arguments.h"
#include "rondel/random.h"

namespace rondel {

RandomState fold_in(RandomState state, uint64_t data) {
  // Sampling never reaches a Philox block whose top bit is set, so these words are not among the stream's
  // own.
  const uint64_t block = advanced(state, 0).offset / 4 | uint64_t{1} << 63U;
  const math::PhiloxWords words = math::philox(state.seed, block, data);
  // The new offset is a multiple of 4 in the first quarter of the stream, which leaves room to sample.
  return {math::join_words(words.word), math::join_words(words.word + 2) >> 4U << 2U};
}

Generator::Generator(uint64_t seed, uint64_t offset, const DrawOptions& options) : options_(options) {
  check_cuda_blocks(options.cuda_blocks);
  set_state({seed, offset});
}

void Generator::set_state(RandomState state) { state_ = advanced(state, 0); }

std::array<std::byte, 16> Generator::save() const {
  std::array<std::byte, 16> saved{};
  for (size_t i = 0; i < saved.size(); ++i) {
    saved[i] = static_cast<std::byte>((i < 8 ? state_.seed : state_.offset) >> (i % 8 * 8));
  }
  return saved;
}

void Generator::load(std::span<const std::byte> saved) {
  if (saved.size() != 16) fail("random: the saved state has ", saved.size(), " bytes, expected 16");
  RandomState state;
  for (size_t i = 0; i < saved.size(); ++i) {
    (i < 8 ? state.seed : state.offset) |= std::to_integer<uint64_t>(saved[i]) << (i % 8 * 8);
  }
  set_state(state);
}

void Generator::skip(uint64_t words) {
  if (words % 4 != 0) fail("random: the words to skip are ", words, ", expected a multiple of 4");
  state_ = advanced(state_, words);
}

Generator Generator::fold_in(uint64_t data) const {
  const RandomState state = rondel::fold_in(state_, data);
  return Generator(state.seed, state.offset, options_);
}

std::vector<Generator> Generator::split(int64_t count) {
  constexpr int64_t most = 1 << 24;
  if (count < 0 || count > most)
    fail("random: count is ", count, ", expected 0 to ", most, "; fold_in has no limit");
  std::vector<Generator> children;
  children.reserve(count);
  for (int64_t i = 0; i < count; ++i) children.push_back(fold_in(i));
  skip(4);
  return children;
}

Tensor Generator::draw(const Distribution& distribution, Shape shape, std::optional<DType> dtype,
                       Device device) {
  Tensor out = Tensor::recycled(std::move(shape), dtype.value_or(natural_dtype(distribution)), device);
  fill(distribution, out);
  return out;
}

Tensor Generator::draw_like(const Distribution& distribution, const Tensor& model) {
  return draw(distribution, model.shape(), model.dtype(), model.device());
}

void Generator::fill(const Distribution& distribution, const Tensor& out) {
  state_ = fill_random(state_, distribution, out, options_);
}

Dropped Generator::dropout(const Tensor& x, double p) {
  Dropped result{Tensor::recycled(x.shape(), x.dtype(), x.device()),
                 Tensor::recycled(x.shape(), DType::bool_, x.device())};
  state_ = rondel::dropout(state_, x, p, result.y, result.keep, options_);
  return result;
}

Rectified Generator::rrelu(const Tensor& x, const Uniform& slopes) {
  Rectified result{Tensor::recycled(x.shape(), x.dtype(), x.device()),
                   Tensor::recycled(x.shape(), x.dtype(), x.device())};
  state_ = rondel::rrelu(state_, x, slopes, result.y, result.noise, options_);
  return result;
}

Generator& PassTracker::begin(Pass pass, const Generator& live) {
  return records_.at(static_cast<size_t>(pass)).emplace(Record{live, live}).current;
}

const PassTracker::Record& PassTracker::record(Pass pass) const {
  const std::optional<Record>& found = records_.at(static_cast<size_t>(pass));
  if (!found) fail("random: the ", pass == Pass::forward ? "forward" : "backward", " pass has not begun");
  return *found;
}

void PassTracker::end(Pass pass, Generator& live) const {
  if (live.state() != record(pass).base.state())
    fail("random: the live generator moved during the pass, and so repeated its draws");
  live.set_state(record(pass).current.state());
}
uint64_t PassTracker::base_offset(Pass pass) const { return record(pass).base.state().offset; }
uint64_t PassTracker::relative_offset(Pass pass) const {
  return record(pass).current.state().offset - base_offset(pass);
}
Generator PassTracker::replay(Pass pass) const { return record(pass).base; }

}  // namespace rondel
