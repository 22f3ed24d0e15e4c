#include "io/onnx/order.h"

#include <algorithm>
#include <queue>
#include <set>

#include "base/fail.h"
#include "graph/graph.h"
#include "io/onnx/fields.h"

namespace rondel::onnx {
namespace {

// The names that a node reads: its inputs, and whatever its nested graphs take from the enclosing graph.
std::vector<std::string_view> names_read(Message node, int depth) {
  std::vector<std::string_view> names = node.texts(node_field::kInputs);
  for (const Message attribute : node.messages(node_field::kAttributes)) {
    const Message nested = attribute.message(attribute_field::kGraph);
    if (nested.bytes.empty()) continue;
    if (depth >= graph::kMaxNesting) fail("graphs are nested deeper than the limit of ", graph::kMaxNesting);
    std::set<std::string_view> read;
    for (const Message output : nested.messages(graph_field::kOutputs))
      read.insert(output.text(port_field::kName));
    const std::vector<Message> inner = nested.messages(graph_field::kNodes);
    for (const Message each : inner) {
      for (const std::string_view name : names_read(each, depth + 1)) read.insert(name);
    }
    for (const Message each : inner) {
      for (const std::string_view name : each.texts(node_field::kOutputs)) read.erase(name);
    }
    for (const Message input : nested.messages(graph_field::kInputs))
      read.erase(input.text(port_field::kName));
    for (const Message tensor : nested.messages(graph_field::kInitializers))
      read.erase(tensor.text(tensor_field::kName));
    names.insert(names.end(), read.begin(), read.end());
  }
  return names;
}

}  // namespace

std::vector<Message> in_order(const std::vector<Message>& nodes, int depth) {
  std::map<std::string_view, size_t> makers;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string_view name : nodes[i].texts(node_field::kOutputs)) {
      if (!name.empty() && !makers.emplace(name, i).second) fail("two nodes make ", excerpt(name));
    }
  }
  std::vector<std::vector<size_t>> readers(nodes.size());
  std::vector<size_t> waits(nodes.size());
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string_view name : names_read(nodes[i], depth)) {
      const auto maker = makers.find(name);
      if (maker == makers.end()) continue;
      readers[maker->second].push_back(i);
      ++waits[i];
    }
    if (waits[i] == 0) ready.push(i);
  }
  std::vector<Message> sorted;
  while (!ready.empty()) {
    const size_t next = ready.top();
    ready.pop();
    sorted.push_back(nodes[next]);
    for (const size_t reader : readers[next]) {
      if (--waits[reader] == 0) ready.push(reader);
    }
  }
  if (sorted.size() == nodes.size()) return sorted;
  const Message stuck =
      nodes[std::ranges::find_if(waits, [](size_t count) { return count > 0; }) - waits.begin()];
  fail("the graph has a cycle, at or before the ", excerpt(stuck.text(node_field::kOp)), " that makes ",
       excerpt(stuck.text(node_field::kOutputs)));
}

}  // namespace rondel::onnx
