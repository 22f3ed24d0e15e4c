#include "runtime/plan.h"

#include <algorithm>

#include "base/float_mode.h"
#include "graph/lowering.h"
#include "runtime/model_data.h"

namespace rondel {

bool has_spec(const TensorView& view, DType dtype, std::span<const int64_t> shape) {
  return view.dtype == dtype && std::ranges::equal(view.shape, shape);
}

bool Plan::fit(std::span<const plan::Spec> specs, std::span<const TensorView> views) {
  return std::ranges::equal(views, specs, [](const TensorView& view, const plan::Spec& spec) {
    return has_spec(view, spec.dtype, spec.shape);
  });
}

bool Plan::run(std::span<const TensorView> views, std::span<void* const> results, std::byte* arena) const {
  size_t port = 0;
  for (const TensorView& view : views) plan::Program::set_port(arena, port++, view.data);
  for (const void* const result : results) plan::Program::set_port(arena, port++, result);
  const plan::Fault fault = routine.program.run(arena);
  if (fault && !fault.step->is_guard()) fault.raise();
  return !fault;
}

SharedPlan make_plan(const ModelData& model, std::span<const TensorView> inputs,
                     const PlanSettings& settings) {
  const graph::Network& network = model.network;
  const IeeeFloatMode mode;
  auto made = std::make_shared<Plan>();
  std::vector<const void*> examples;
  for (const TensorView& view : inputs) {
    check_input(network.inputs[examples.size()], view.dtype, view.shape);
    made->inputs.push_back({view.dtype, {view.shape.begin(), view.shape.end()}});
    examples.push_back(view.data);
  }
  plan::Builder builder({model.options.memory_limit, settings.threads, model.packed.get()});
  const auto lower = [&](const plan::Values& arguments) {
    return graph::Lowerer(network, builder, settings.precision).lower(network.graph, arguments);
  };
  made->routine = builder.routine(made->inputs, lower, examples);
  made->settings = settings;
  made->decides_on_data = builder.decides_on_data;
  made->mixed_sizes = std::move(builder.mixed_sizes);
  for (const plan::Spec& result : made->routine.results)
    made->outputs.push_back({nullptr, result.dtype, result.shape});
  return made;
}

}  // namespace rondel
