// The built-in layers, on the interface that users have for their own.
#include <cmath>

#include "base/fail.h"
#include "rondel/internal/arguments.h"
#include "rondel/internal/rnn_modes.h"
#include "rondel/internal/text.h"
#include "rondel/rnn.h"
#include "train/tracer.h"

namespace rondel::layers {
namespace {

void check_size(const char* layer, const char* name, int64_t size, int64_t least = 0) {
  if (size < least || size > kMaxRnnWidth)
    fail(layer, ": ", name, " is ", size, ", expected ", least, " to ", kMaxRnnWidth);
}

void need_sequence(const char* layer, const Term& x) {
  if (x.rank() != 3 || x.dtype() != DType::float32)
    fail(layer, ": its input is ", type_of({"", x.dtype(), x.shape()}),
         ", expected float32 [batch, steps, features]");
}

Uniform within_root_of(int64_t fan_in) {
  const double bound = 1 / std::sqrt(static_cast<double>(std::max<int64_t>(fan_in, 1)));
  return {-bound, bound};
}

Term transposed(const Term& x, const std::vector<int64_t>& order) {
  return apply_op("Transpose", {x}, {{"perm", order}});
}

Attributes recurrent_attributes(const RnnConfig& config) {
  return {{"mode", std::string(to_string(config.mode))},
          {"hidden_size", config.hidden_size},
          {"num_layers", config.num_layers},
          {"bias", int64_t{config.bias}},
          {"bidirectional", int64_t{config.bidirectional}},
          {"proj_size", config.proj_size},
          {"layer_norm", int64_t{config.layer_norm}},
          {"dropout", config.dropout},
          {"recurrent_dropout", config.recurrent_dropout}};
}

// For a convolution that carries state: returns x with the `past` steps in front, and keeps the last steps as
// the next state.
Term after_its_past(Context& context, const Term& past, const Term& x) {
  if (context.lengths().defined() || context.resets().defined())
    fail("conv1d: its past cannot be carried in a batch that has lengths or resets");
  const GraphBuilder& graph = context.graph();
  Term whole = apply_op("Concat", {past, x}, {{"axis", 1}});
  context.set_next_state("past", apply_op("Slice", {whole, graph.integers({-past.size(1)}),
                                                    graph.integers({INT64_MAX}), graph.integers({1})}));
  return whole;
}

}  // namespace

Layer embedding(int64_t width, int64_t classes) {
  check_size("embedding", "width", width, 1);
  check_size("embedding", "classes", classes);
  return {"embedding", [=](Context& context, const Term& x) {
            const int64_t rows = classes > 0 ? classes : context.input_classes();
            const Term weight = context.parameter("weight", {rows, width}, Normal{});
            return apply_op("Gather", {weight, x}, {{"allow_negative", 0}});
          }};
}

Layer linear(int64_t output_size, bool bias) {
  check_size("linear", "output_size", output_size);
  return {"linear", [=](Context& context, const Term& x) {
            const int64_t outputs = output_size > 0 ? output_size : context.output_size();
            const Uniform start = within_root_of(x.size(-1));
            const Term y = apply_op(
                "MatMul", {x, transposed(context.parameter("weight", {outputs, x.size(-1)}, start), {1, 0})});
            return bias ? y + context.parameter("bias", {outputs}, start) : y;
          }};
}

Layer conv1d(int64_t output_size, int64_t kernel_size, const Conv1dOptions& options) {
  check_size("conv1d", "output_size", output_size);
  check_size("conv1d", "kernel_size", kernel_size, 1);
  check_size("conv1d", "dilation", options.dilation, 1);
  return {"conv1d", [=](Context& context, const Term& input) {
            need_sequence("conv1d", input);
            const int64_t outputs = output_size > 0 ? output_size : context.output_size();
            const int64_t reach = (kernel_size - 1) * options.dilation;
            const Uniform start = within_root_of(input.size(2) * kernel_size);
            const Term past = reach > 0 ? context.state("past", {"batch", reach, input.size(2)}) : Term();
            if (past.defined() && !options.causal) fail("conv1d: only a causal one can carry state");
            int64_t before = options.causal ? reach : reach / 2;
            if (past.defined()) before = 0;  // the past takes the place of the padding
            const Term x =
                past.defined() ? after_its_past(context, past, input) : context.without_padding(input);
            Terms inputs{transposed(x, {0, 2, 1}),
                         context.parameter("weight", {outputs, input.size(2), kernel_size}, start)};
            if (options.bias) inputs.push_back(context.parameter("bias", {outputs}, start));
            const Attributes attributes{{"dilations", Shape{options.dilation}},
                                        {"pads", Shape{before, options.causal ? 0 : reach - before}}};
            return transposed(apply_op("Conv", inputs, attributes), {0, 2, 1});
          }};
}

Layer layer_norm(double epsilon) {
  return {"layer_norm", [=](Context& context, const Term& x) {
            return apply_op(
                "LayerNormalization",
                {x, context.parameter("weight", {x.size(-1)}, 1), context.parameter("bias", {x.size(-1)}, 0)},
                {{"epsilon", epsilon}});
          }};
}

Layer dropout(double p) {
  if (!(p >= 0 && p < 1)) fail("dropout: p is ", p, ", expected 0 or more and less than 1");
  return {"dropout", [=](Context& context, const Term& x) {
            if (!context.training() || p == 0) return x;
            const Terms outputs = context.graph().add("rondel.Dropout", {x, context.random()}, {{"p", p}}, 2);
            context.random() = outputs[1];
            return outputs[0];
          }};
}

Layer activation(std::string_view op, Attributes attributes) {
  return {lower_case(op), [op = std::string(op), attributes = std::move(attributes)](
                              Context& /*context*/, const Term& x) { return apply_op(op, {x}, attributes); }};
}

Layer recurrent(const RnnConfig& config, bool c_sequence) {
  const std::string_view mode = to_string(config.mode);
  const std::string name = lower_case(mode.substr(0, mode.find('_')));  // RNN_TANH is an "rnn"
  if (c_sequence && !has_c(config.mode)) fail(name, ": only an LSTM has a c_sequence");
  return {
      name, [=](Context& context, const Term& x) {
        need_sequence(name.c_str(), x);
        RnnConfig sized = config;
        sized.input_size = x.size(2);
        if (sized.hidden_size == 0) sized.hidden_size = context.output_size() / config.directions();
        const int64_t units = sized.num_layers * sized.directions();
        const Term h = context.state("h", {units, "batch", sized.state_size()});
        if (h.defined() && config.bidirectional)
          fail(name, ": a bidirectional layer needs its sequence whole, and cannot carry state");
        const bool drops = context.training() && (config.dropout > 0 || config.recurrent_dropout > 0);
        Terms inputs{transposed(x, {1, 0, 2}),
                     h,
                     has_c(config.mode) ? context.state("c", {units, "batch", sized.hidden_size}) : Term(),
                     context.lengths(),
                     context.resets().defined() ? transposed(context.resets(), {1, 0}) : Term(),
                     drops ? context.random() : Term()};
        std::optional<Rnn> initial;
        for (const RnnWeightInfo& info : weight_infos(sized)) {
          inputs.push_back(context.parameter(info.name, [&](Generator& generator) {
            if (!initial) initial.emplace(sized, generator.split(1)[0].state().seed);
            return initial->weight(info.name);
          }));
        }
        const Terms outputs = context.graph().add("rondel.Recurrent", inputs, recurrent_attributes(sized), 5);
        context.set_next_state("h", outputs[1]);
        context.set_next_state("c", outputs[2]);
        if (drops) context.random() = outputs[4];
        return transposed(
            c_sequence ? apply_op("Concat", {outputs[0], outputs[3]}, {{"axis", 2}}) : outputs[0], {1, 0, 2});
      }};
}

Layer lstm(int64_t hidden_size, int64_t num_layers) {
  return recurrent({.mode = RnnMode::LSTM, .hidden_size = hidden_size, .num_layers = num_layers});
}
Layer gru(int64_t hidden_size, int64_t num_layers) {
  return recurrent({.mode = RnnMode::GRU, .hidden_size = hidden_size, .num_layers = num_layers});
}

Layer last_step() {
  return {"last_step", [](Context& context, const Term& x) {
            need_sequence("last_step", x);
            const GraphBuilder& graph = context.graph();
            Term last;
            if (context.lengths().defined()) {
              const Term places = apply_op(
                  "Expand", {with_rank(context.lengths() - 1, 3), graph.integers({1, 1, x.size(2)})});
              last = context.without_padding(apply_op("GatherElements", {x, places}, {{"axis", 1}}));
            } else {
              last = apply_op("Slice",
                              {x, graph.integers({-1}), graph.integers({INT64_MAX}), graph.integers({1})});
            }
            return apply_op("Squeeze", {last, graph.integers({1})});
          }};
}

Layer mean_pool() {
  return {"mean_pool", [](Context& context, const Term& x) {
            need_sequence("mean_pool", x);
            const GraphBuilder& graph = context.graph();
            const Term steps = context.lengths().defined()
                                   ? with_rank(context.lengths(), 2)
                                   : apply_op("Shape", {x}, {{"start", 1}, {"end", 2}});
            const Term sums =
                apply_op("ReduceSum", {context.without_padding(x), graph.integers({1})}, {{"keepdims", 0}});
            return sums / apply_op("Max", {apply_op("Cast", {steps}, {{"to", "float32"}}), graph.number(1)});
          }};
}

namespace {

// Checks the limit on depth here as well as when tracing, since destroying a layer recurses too.
Layer combinator(const char* name, std::vector<Layer> layers,
                 Term (*build)(const std::vector<Layer>&, Context&, const Term&)) {
  int depth = 1;
  for (const Layer& layer : layers) depth = std::max(depth, LayerData::of(layer).depth + 1);
  check_layer_depth(depth);
  Layer whole(name, std::bind_front(build, std::move(layers)));
  LayerData::of(whole).depth = depth;
  return whole;
}

}  // namespace

Layer chain(std::vector<Layer> layers) {
  return combinator("chain", std::move(layers),
                    [](const std::vector<Layer>& inner, Context& context, const Term& input) {
                      Term x = input;
                      for (const Layer& layer : inner) x = context.call(layer, x);
                      return x;
                    });
}

Layer concatenate(std::vector<Layer> layers) {
  if (layers.empty()) fail("concatenate: it has no layers");
  return combinator("concatenate", std::move(layers),
                    [](const std::vector<Layer>& inner, Context& context, const Term& x) {
                      Terms parts;
                      for (const Layer& layer : inner) parts.push_back(context.call(layer, x, 0));
                      return apply_op("Concat", parts, {{"axis", -1}});
                    });
}

Layer residual(Layer layer) {
  return combinator("residual", {std::move(layer)},
                    [](const std::vector<Layer>& inner, Context& context, const Term& x) {
                      return x + context.call(inner[0], x, x.size(-1));
                    });
}

}  // namespace rondel::layers
