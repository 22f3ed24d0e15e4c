// One step of a PyTorch layer or cell in a single native call: the checks, the results' memory and the work.
// A call that does not fit returns None, and is left to the general route, which gives the errors.
#include "rondel/internal/rnn_step.h"

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <vector>

#include "bindings.h"
#include "rondel/internal/rnn_modes.h"
#include "torch_tensors.h"

namespace rondel::python {
namespace {

// How the axes before the features of x are laid out. Each may also lack its batch axis.
enum class StepLayout {
  cell,         // [batch]; the state has no axis for layers
  time_major,   // [1, batch]
  batch_first,  // [batch, 1]
};

struct StepShapes {
  int64_t batch;
  SmallShape y;
  SmallShape h;
  SmallShape c;
};

struct StepWeights {
  std::vector<nb::object> owners;
  std::vector<const float*> arrays;
};

// What a step's backward pass leaves for the gradients of the weights.
struct PendingStep {
  BackwardStep step;
  std::array<nb::object, 5> owners;
};

class Stepper {
 public:
  Stepper(const RnnConfig& config, StepLayout layout, nb::handle torch)
      : config_(config), layout_(layout), tape_width_(tape_width(config)), torch_(torch) {
    for (const RnnWeightInfo& info : weight_infos(config)) weight_shapes_.emplace_back(info.shape);
  }

  // Returns (y, h, c, tape). `weights` is a list or a FrozenRnn. There is a tape if `may_record` and a tensor
  // requires a gradient; a FrozenRnn declines such a call.
  nb::object forward(nb::handle weights, nb::handle input, nb::handle h_given, nb::handle c_given,
                     bool may_record) const {
    const auto x = torch_.read(input);
    const auto shapes = x ? shapes_for(x->shape) : std::nullopt;
    if (!x || !shapes) return nb::none();
    const FrozenRnn* const frozen =
        nb::isinstance<nb::list>(weights) ? nullptr : &nb::cast<const FrozenRnn&>(weights);
    const auto h = torch_.read(h_given, shapes->h);
    const auto c = torch_.read(c_given, shapes->c);
    const auto own = frozen == nullptr ? read_weights(nb::borrow<nb::list>(weights)) : StepWeights{};
    if (!h || !c || !own) return nb::none();
    const auto requires_grad = [&](nb::handle tensor) { return torch_.requires_grad(tensor); };
    const bool records =
        may_record && (std::ranges::any_of(own->owners, requires_grad) || requires_grad(input) ||
                       requires_grad(h_given) || requires_grad(c_given));
    if (records && frozen != nullptr) return nb::none();

    const TorchTensor y = empty_output(*x, *shapes);
    const TorchTensor next_h = torch_.empty(h->data != nullptr ? *h : *x, shapes->h);
    const TorchTensor next_c = empty_if(has_c(config_.mode), next_h, shapes->c);
    const TorchTensor tape = empty_if(records, *x, {shapes->batch, tape_width_});
    const ForwardStep step{shapes->batch, x->data,  {h->data, c->data}, {next_h.data, next_c.data},
                           y.data,        tape.data};
    unlocked([&](const RunOptions& options) {
      frozen != nullptr ? step_forward(*frozen, step, options)
                        : step_forward(config_, own->arrays, step, options);
    });
    return nb::make_tuple(y.object, next_h.object, next_c.object, tape.object);
  }

  // Returns (dx, dh, dc, a PendingStep).
  nb::object backward(const nb::list& weights, nb::handle input, nb::handle saved, nb::handle dy_given,
                      nb::handle dh_given, nb::handle dc_given, bool wants_x, bool wants_h,
                      bool wants_c) const {
    const auto x = torch_.read(input);
    const auto shapes = x ? shapes_for(x->shape) : std::nullopt;
    if (!x || !shapes) return nb::none();
    const auto tape = torch_.read(saved, {shapes->batch, tape_width_});
    const auto dy = torch_.read(dy_given, shapes->y);
    const auto dh = torch_.read(dh_given, shapes->h);
    const auto dc = torch_.read(dc_given, shapes->c);
    const auto own = read_weights(weights);
    if (!tape || tape->data == nullptr || !dy || !dh || !dc || !own) return nb::none();

    const BackwardStep step{shapes->batch, x->data, tape->data, dy->data, {dh->data, dc->data}};
    const TorchTensor dx = empty_if(wants_x, *x, x->shape);
    const TorchTensor d_state_h = empty_if(wants_h, dh->data != nullptr ? *dh : *x, shapes->h);
    const TorchTensor d_state_c = empty_if(wants_c, wants_h ? d_state_h : *x, shapes->c);
    if (wants_x || wants_h || wants_c) {
      unlocked([&](const RunOptions& options) {
        step_backward(config_, own->arrays, step, dx.data, {d_state_h.data, d_state_c.data}, options);
      });
    }
    return nb::make_tuple(dx.object, d_state_h.object, d_state_c.object,
                          PendingStep{step, {x->object, tape->object, dy->object, dh->object, dc->object}});
  }

  nb::list weight_gradients(const nb::list& weights, const nb::list& pending,
                            const std::vector<bool>& wanted) const {
    const StepWeights own = read_weights(weights).value();
    std::vector<BackwardStep> steps;
    steps.reserve(pending.size());
    for (const nb::handle each : pending) steps.push_back(nb::cast<const PendingStep&>(each).step);
    nb::list gradients;
    std::vector<float*> arrays(weight_shapes_.size());
    for (size_t i = 0; i < arrays.size(); ++i) {
      const TorchTensor gradient = empty_if(wanted.at(i), {own.owners[i]}, weight_shapes_[i]);
      gradients.append(gradient.object);
      arrays[i] = gradient.data;
    }
    unlocked([&](const RunOptions& options) {
      weight_gradients_of_steps(config_, own.arrays, steps, arrays, options);
    });
    return gradients;
  }

 private:
  // Nothing unless x is one step with the layer's features.
  std::optional<StepShapes> shapes_for(const SmallShape& x) const {
    const bool is_cell = layout_ == StepLayout::cell;
    const size_t unbatched_rank = is_cell ? 1 : 2;
    const bool is_batched = x.rank == unbatched_rank + 1;
    if ((!is_batched && x.rank != unbatched_rank) || x.sizes[x.rank - 1] != config_.input_size) return {};
    if (!is_cell && x.sizes[is_batched && layout_ == StepLayout::batch_first ? 1 : 0] != 1) return {};
    const int64_t batch = is_batched ? x.sizes[layout_ == StepLayout::time_major ? 1 : 0] : 1;
    if (batch == 0) return {};
    const auto state_of = [&](int64_t width) {
      SmallShape shape;
      if (!is_cell) shape.sizes[shape.rank++] = config_.num_layers;
      if (is_batched) shape.sizes[shape.rank++] = batch;
      shape.sizes[shape.rank++] = width;
      return shape;
    };
    SmallShape y = x;
    y.sizes[y.rank - 1] = config_.output_size();
    return StepShapes{batch, y, state_of(config_.state_size()), state_of(config_.hidden_size)};
  }

  std::optional<StepWeights> read_weights(const nb::list& weights) const {
    if (weights.size() != weight_shapes_.size()) return {};
    StepWeights found;
    found.owners.reserve(weight_shapes_.size());
    found.arrays.reserve(weight_shapes_.size());
    for (size_t i = 0; i < weight_shapes_.size(); ++i) {
      auto weight = torch_.read(weights[i], weight_shapes_[i]);
      if (!weight || weight->data == nullptr) return {};
      found.owners.push_back(std::move(weight->object));
      found.arrays.push_back(weight->data);
    }
    return found;
  }

  TorchTensor empty_if(bool is_wanted, const TorchTensor& like, const SmallShape& shape) const {
    return is_wanted ? torch_.empty(like, shape) : TorchTensor{};
  }

  // A cell has no y. A stock layer's has the strides of a time-major tensor.
  TorchTensor empty_output(const TorchTensor& x, const StepShapes& shapes) const {
    if (layout_ != StepLayout::batch_first || x.shape.rank == 2)
      return empty_if(layout_ != StepLayout::cell, x, shapes.y);
    return torch_.empty(x, shapes.y, {config_.output_size(), shapes.batch * config_.output_size(), 1});
  }

  template <class Work>
  void unlocked(const Work& work) const {
    const RunOptions options = inside_torch(torch_.threads());
    const Unlocked scope;
    work(options);
  }

  RnnConfig config_;
  StepLayout layout_;
  int64_t tape_width_;
  std::vector<SmallShape> weight_shapes_;
  Torch torch_;
};

}  // namespace

void bind_rnn_step(nb::module_& module) {
  nb::enum_<StepLayout>(module, "StepLayout")
      .value("cell", StepLayout::cell)
      .value("time_major", StepLayout::time_major)
      .value("batch_first", StepLayout::batch_first);
  nb::class_<PendingStep>(module, "PendingStep").def_prop_ro("batch", [](const PendingStep& pending) {
    return pending.step.batch;
  });
  const auto any = nb::arg().none();
  const nb::arg given;
  nb::class_<Stepper>(module, "Stepper")
      .def(nb::init<const RnnConfig&, StepLayout, nb::handle>())
      .def("forward", &Stepper::forward, given, any, any, any, given)
      .def("backward", &Stepper::backward, given, given, given, any, any, any, given, given, given)
      .def("weight_gradients", &Stepper::weight_gradients);
}

}  // namespace rondel::python
