// Nearly every graph has operators that touch files: those of its saver, and those that fill tables
// from its assets. What sets them apart from any others is when they run, and where their paths
// come from. Both questions are answered here, and any doubt counts against the node.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "formats/tensorflow/graph.h"

namespace anyweights::tensorflow {

class Program {
 public:
  /// `bodies` must outlive it. `assets` are the nodes to which a loader gives the path of an asset.
  Program(const std::vector<Body>& bodies, const std::optional<protobuf::Message>& meta_graph,
          std::set<std::string> assets);

  bool has_function(const std::string& name) const { return functions_.contains(name); }

  /// Whether the node may run when the model is set up or used, as opposed to saved or restored.
  bool runs_in_use(const Node& node) const { return in_use_.contains(&node); }
  bool runs_in_restoring(const Node& node) const { return in_restoring_.contains(&node); }

  /// Whether an input of `node` is a path that the loader gives, with at most the saver's suffixes.
  bool has_given_path(const Node& node, std::size_t input) {
    return is_given_input(node, input, 0);
  }

 private:
  using Nodes = std::vector<const Node*>;

  struct Place {
    const Body* body = nullptr;
    Nodes users;
    std::vector<std::string> functions;  // Those that the node refers to.
  };

  void index_nodes();
  void read_object_graph(const protobuf::Message& object_graph);
  void find_roots(const std::optional<protobuf::Message>& meta_graph);
  const Node* find(const Body& body, const std::string& name) const;
  Nodes in_graph(std::span<const std::string> tensors) const;
  std::set<const Node*> reach(Nodes waiting) const;

  bool is_given_input(const Node& node, std::size_t input, int depth);
  bool is_given(const Body& body, const std::string& name, int depth);
  bool is_given_node(const Node& node, int depth);
  bool is_given_variable(const Node* handle, int depth);
  bool is_given_argument(const Body& function, const std::string& name, int depth);

  const std::vector<Body>& bodies_;
  std::set<std::string> fed_;
  std::map<const Body*, std::map<std::string_view, const Node*>> names_;
  std::map<const Node*, Place> places_;
  std::map<std::string, const Body*> functions_;
  std::map<std::string, Nodes> callers_;
  // The functions that Python may call, and whether each argument that it captures is an asset.
  std::map<std::string, std::vector<bool>> exported_;
  std::set<const Node*> in_use_;
  std::set<const Node*> in_restoring_;
  std::map<std::pair<const Body*, std::string>, bool> given_;
  // How many handles each variable has.
  std::map<std::optional<std::string>, std::size_t> shared_handles_;
};

}  // namespace anyweights::tensorflow
