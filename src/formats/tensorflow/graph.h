#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "codecs/protobuf.h"
#include "formats/common/collector.h"

namespace anyweights::tensorflow {

struct Node {
  explicit Node(const protobuf::Message& definition);

  /// An AttrValue, which is empty if there is none.
  protobuf::Message attribute(std::string_view key) const;

  /// A text attribute, which is "" if there is none. Empty if a function's caller chooses it.
  std::optional<std::string> setting(std::string_view key) const;

  protobuf::Message message;
  std::string name;
  std::string type;
  /// The names of nodes or arguments. Those that must merely run first are not in `inputs`.
  std::vector<std::string> inputs;
  std::vector<std::string> awaited;
};

/// The graph itself, whose name is empty, or one of its functions.
struct Body {
  std::string name;
  std::vector<std::string> arguments;
  std::vector<Node> nodes;
};

/// "node", from "node:1" or "node:output:1".
std::string node_of(std::string_view tensor);

/// The graph of a GraphDef, and then its functions in the order of their names.
std::vector<Body> read_bodies(const protobuf::Message& graph);

/// Lists each Const node. One in a function is named "function/node".
void collect_constants(const std::vector<Body>& bodies, Collector& collector);

void count_operators(const std::vector<Body>& bodies, Graph& summary);

/// For a graph with no signature: its placeholders, and the nodes that no other uses.
void guess_ports(const Body& graph, Graph& summary);

/// The ports of each signature of a MetaGraph.
void read_signatures(const protobuf::Message& meta_graph, Graph& summary);

/// An input that names no node, if there is one.
std::optional<std::string> dangling_input(const Body& graph);

}  // namespace anyweights::tensorflow
