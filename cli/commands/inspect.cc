// rondel inspect: describes a model as text, as JSON or as a Graphviz graph.
#include <algorithm>
#include <iostream>
#include <set>

#include "commands/commands.h"
#include "rondel/internal/arguments.h"
#include "rondel/internal/dtype_info.h"
#include "support/escape.h"
#include "support/json.h"
#include "support/text.h"

namespace rondel::cli {
namespace {

template <class Items, class Write>
std::string listed(const Items& items, const Write& write, const char* separator = ", ") {
  std::string text;
  for (const auto& item : items) text.append(text.empty() ? "" : separator).append(write(item));
  return text;
}

struct Totals {
  ByName<int64_t> ops;
  std::map<std::string_view, int64_t> own_precisions;
  int64_t parameters = 0;
  int64_t nbytes = 0;

  explicit Totals(const Model& model) {
    std::set<int64_t> low_precision;
    for (const NodeInfo& node : model.nodes()) {
      ++ops[node.op];
      if (node.precision) ++own_precisions[to_string(*node.precision)];
      if (node.op == "rondel.Widen") low_precision.insert(node.inputs[0]);
    }
    for (const WeightInfo& weight : model.weights()) {
      if (dtype_info(weight.tensor.dtype()).kind == DTypeKind::floating ||
          low_precision.contains(weight.value))
        parameters += weight.tensor.numel();
      nbytes += weight.tensor.nbytes();
    }
  }
};

void print_summary(const Model& model) {
  const auto line = [](const auto&... parts) { std::cout << printable(joined(parts...)) << '\n'; };
  const Streaming& streaming = model.streaming();
  line("inputs");
  for (const Port& port : model.inputs()) {
    std::string notes;
    if (streaming.state.contains(port.name)) notes += "  state, from " + streaming.state.at(port.name);
    if (streaming.fixed.contains(port.name))
      notes += streaming.fixed.at(port.name).numel() == 1
                   ? "  fixed at " + Numbers(streaming.fixed.at(port.name))[0]
                   : "  fixed";
    if (streaming.shapes.contains(port.name))
      notes += "  taken as " + shape_text(streaming.shapes.at(port.name));
    line("  ", port.name, "  ", type_of(port), notes);
  }
  line("outputs");
  for (const Port& port : model.outputs()) line("  ", port.name, "  ", type_of(port));
  if (!model.constraints().empty()) line("constraints");
  for (const std::string& constraint : model.constraints()) line("  ", constraint);
  for (const auto& [name, axis] : streaming.time) line("time     axis ", axis, " of ", name);
  if (streaming.independent) line("frames   independent, but for any state above");
  if (const auto& framing = streaming.framing) {
    line("framing  window ", framing->window, ", hop ", framing->hop, ", context ", framing->context,
         framing->rate == 0 ? "" : joined(", ", framing->rate, " Hz"),
         framing->stft.empty() ? "" : ", STFT with " + framing->stft);
  }
  const Totals totals(model);
  line("precision  ", to_string(model.precision().value_or(Precision::ieee)),
       totals.own_precisions.empty() ? "" : ", but " + listed(totals.own_precisions, [](const auto& own) {
                                              return joined(own.first, " in ", own.second, " nodes");
                                            }));
  line("weights  ", totals.parameters, " parameters, ", totals.nbytes, " bytes in all");
  line("nodes    ", listed(totals.ops, [](const auto& op) { return joined(op.second, " ", op.first); }));
  for (const auto& [key, value] : model.metadata()) line("metadata ", key, ": ", value.substr(0, 100));
}

Json json_ports(const std::vector<Port>& ports) {
  Json list = Json::array();
  for (const Port& port : ports) {
    Json shape = port.shape ? Json::array() : Json();
    for (const SymbolicSize& size : port.shape.value_or(std::vector<SymbolicSize>())) {
      const bool is_unnamed = size == SymbolicSize("");
      shape.push_back(is_unnamed ? Json() : std::visit([](const auto& held) { return Json(held); }, size));
    }
    list.push_back({{"name", port.name}, {"dtype", to_string(port.dtype)}, {"shape", shape}});
  }
  return list;
}

Json json_framing(const std::optional<Framing>& framing) {
  if (!framing) return {};
  return {{"rate", framing->rate},
          {"window", framing->window},
          {"hop", framing->hop},
          {"context", framing->context},
          {"stft", framing->stft.empty() ? Json() : Json(framing->stft)}};
}

void print_json(const Model& model) {
  Json nodes = Json::array();
  for (const NodeInfo& node : model.nodes()) {
    nodes.push_back({{"path", node.path},
                     {"op", node.op},
                     {"name", node.name},
                     {"scope", node.scope},
                     {"inputs", node.inputs},
                     {"outputs", node.outputs},
                     {"metadata", json_object(node.metadata)}});
  }
  const Streaming& streaming = model.streaming();
  const Totals totals(model);
  std::cout << json_text({{"inputs", json_ports(model.inputs())},
                          {"outputs", json_ports(model.outputs())},
                          {"constraints", model.constraints()},
                          {"state", json_object(streaming.state)},
                          {"fixed", json_object(streaming.fixed, json_values)},
                          {"shapes", json_object(streaming.shapes)},
                          {"batch_axes", json_object(streaming.batch_axes)},
                          {"time", json_object(streaming.time)},
                          {"initial", json_object(streaming.initial, json_values)},
                          {"independent", streaming.independent},
                          {"framing", json_framing(streaming.framing)},
                          {"precision", to_string(model.precision().value_or(Precision::ieee))},
                          {"parameters", totals.parameters},
                          {"weight_bytes", totals.nbytes},
                          {"ops", json_object(totals.ops)},
                          {"metadata", json_object(model.metadata())},
                          {"nodes", std::move(nodes)}},
                         1);
}

std::string dot_label(const std::string& first, const std::string& second) {
  const auto escaped = [](const std::string& text) {
    std::string result;
    for (const char letter : printable(text)) {
      if (letter == '"' || letter == '\\') result += '\\';
      result += letter == '&' ? "&amp;" : std::string(1, letter);
    }
    return result;
  };
  return joined("label=\"", escaped(first), "\\n", escaped(second), '"');
}

// A nested graph is a box, with a dashed arrow to its node.
void print_dot(const Model& model) {
  std::map<int64_t, std::string> makers;
  std::cout << "digraph model {\n  node [shape=box];\n";
  for (size_t i = 0; i < model.inputs().size(); ++i)
    std::cout << "  " << (makers[static_cast<int64_t>(i)] = joined("input", i)) << " [shape=ellipse, "
              << dot_label(model.inputs()[i].name, type_of(model.inputs()[i])) << "];\n";
  std::string edges;
  const auto connect = [&](int64_t value, const std::string& to) {
    edges += makers.contains(value) ? joined("  ", makers[value], " -> ", to, ";\n") : "";
  };
  std::vector<std::string> open{""};  // the paths of the nested graphs
  std::string last;
  const auto close = [&] {
    edges += joined("  ", last, " -> \"", open.back().substr(0, open.back().rfind(".graphs")),
                    "\" [style=dashed];\n");
    last = joined('"', open.back().substr(0, open.back().rfind(".graphs")), '"');
    open.pop_back();
    std::cout << "  }\n";
  };
  for (const NodeInfo& node : model.nodes()) {
    const std::string graph = node.path.substr(0, node.path.rfind("nodes"));
    while (!graph.starts_with(open.back())) close();
    if (graph != open.back()) std::cout << "  subgraph \"cluster " << open.emplace_back(graph) << "\" {\n";
    last = joined('"', node.path, '"');
    std::cout << "  " << last << " [" << dot_label(node.op, node.name) << "];\n";
    for (const int64_t value : node.inputs) connect(value, last);
    for (const int64_t value : node.outputs) value < 0 ? void() : void(makers[value] = last);
  }
  while (open.size() > 1) close();
  const std::vector<int64_t> values = model.output_values();
  for (size_t k = 0; k < values.size(); ++k) {
    std::cout << "  output" << k << " [shape=ellipse, "
              << dot_label(model.outputs()[k].name, type_of(model.outputs()[k])) << "];\n";
    connect(values[k], joined("output", k));
  }
  std::cout << edges << "}\n";
}

}  // namespace

void inspect(const Flags& flags) {
  const Model model = open_model(flags);
  if (flags.json) return print_json(model);
  if (flags.dot) return print_dot(model);
  print_summary(model);
}

}  // namespace rondel::cli
