// Reports the nodes of a job that spans several.
#pragma once

#include "cli/analysis/saved_job.h"
#include "cli/report/json.h"

namespace cr {

struct NodeReport {
  const SavedPart& part;
  String path;
  uint64_t size = 0;  // Of the file.
  String problem;     // Why the part cannot be opened, if it cannot.
};

// Empty for a job on one node, and for a part other than the head.
Vector<NodeReport> report_nodes(const SavedJob& job);

String nodes_text(std::span<const NodeReport> nodes, bool all);
void put_nodes(Json& json, std::span<const NodeReport> nodes);

}  // namespace cr
