// rondel inspect
#include <algorithm>
#include <iostream>
#include <set>

#include "commands.h"
#include "text.h"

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
    std::set<int64_t> narrow;
    for (const NodeInfo& node : model.nodes()) {
      ++ops[node.op];
      if (node.precision) ++own_precisions[to_string(*node.precision)];
      if (node.op == "rondel.Widen") narrow.insert(node.inputs[0]);
    }
    for (const WeightInfo& weight : model.weights()) {
      if (dtype_info(weight.tensor.dtype()).kind == DTypeKind::floating || narrow.contains(weight.value))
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

void print_json(const Model& model) {
  const auto object = [](const auto& items, const auto& write) {
    return joined(
        '{',
        listed(items,
               [&](const auto& item) { return joined(json_text(item.first), ": ", write(item.second)); }),
        '}');
  };
  const auto port = [](const Port& each) {
    const auto size = [](const SymbolicSize& one) {
      return one.index() == 0           ? std::to_string(std::get<0>(one))
             : std::get<1>(one).empty() ? "null"
                                        : json_text(std::get<1>(one));
    };
    return joined(R"({"name": )", json_text(each.name), R"(, "dtype": )", json_text(to_string(each.dtype)),
                  R"(, "shape": )", each.shape ? joined('[', listed(*each.shape, size), ']') : "null", '}');
  };
  const auto node = [&](const NodeInfo& each) {
    return joined(R"({"path": )", json_text(each.path), R"(, "op": )", json_text(each.op), R"(, "name": )",
                  json_text(each.name), R"(, "scope": )", json_text(each.scope), R"(, "inputs": )",
                  shape_text(each.inputs), R"(, "outputs": )", shape_text(each.outputs), R"(, "metadata": )",
                  object(each.metadata, json_text), '}');
  };
  const auto itself = [](int64_t number) { return number; };
  const Streaming& streaming = model.streaming();
  const Totals totals(model);
  const auto& framing = streaming.framing;
  std::cout << "{\n \"inputs\": [" << listed(model.inputs(), port) << "],\n \"outputs\": ["
            << listed(model.outputs(), port) << "],\n \"constraints\": ["
            << listed(model.constraints(), json_text)
            << "],\n \"state\": " << object(streaming.state, json_text)
            << ",\n \"fixed\": " << object(streaming.fixed, json_values)
            << ",\n \"shapes\": " << object(streaming.shapes, shape_text)
            << ",\n \"batch_axes\": " << object(streaming.batch_axes, itself) << ",\n \"framing\": "
            << (!framing
                    ? "null"
                    : joined(R"({"rate": )", framing->rate, R"(, "window": )", framing->window,
                             R"(, "hop": )", framing->hop, R"(, "context": )", framing->context,
                             R"(, "stft": )", framing->stft.empty() ? "null" : json_text(framing->stft), '}'))
            << ",\n \"precision\": " << json_text(to_string(model.precision().value_or(Precision::ieee)))
            << ",\n \"parameters\": " << totals.parameters << ",\n \"weight_bytes\": " << totals.nbytes
            << ",\n \"ops\": " << object(totals.ops, itself)
            << ",\n \"metadata\": " << object(model.metadata(), json_text) << ",\n \"nodes\": [\n  "
            << listed(model.nodes(), node, ",\n  ") << "]\n}\n";
}

std::string dot_label(const std::string& first, const std::string& second) {
  const auto escaped = [](const std::string& text) {
    std::string result;
    for (const char letter : printable(text))
      result += letter == '&'                     ? "&amp;"
                : letter == '"' || letter == '\\' ? std::string{'\\', letter}
                                                  : std::string(1, letter);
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
  (flags.json ? print_json : flags.dot ? print_dot : print_summary)(open_model(flags));
}

}  // namespace rondel::cli
