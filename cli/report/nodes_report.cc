#include "cli/report/nodes_report.h"

#include "cli/report/layout.h"

namespace cr {
namespace {

// Such as "0-3,8".
String rank_list(std::span<const int> ranks) {
  Vector<String> runs;
  for (size_t first = 0, end = 1; first < ranks.size(); first = end++) {
    while (end < ranks.size() && int64_t{ranks[end]} - ranks[end - 1] == 1) end++;
    runs.push_back(end - first > 1 ? cat(ranks[first], '-', ranks[end - 1]) : cat(ranks[first]));
  }
  return joined(runs, ",");
}

}  // namespace

Vector<NodeReport> report_nodes(const SavedJob& job) {
  const Manifest& manifest = job.snapshot.manifest;
  Vector<NodeReport> nodes;
  for (size_t index = 0; index < manifest.parts.size(); index++) {
    const SavedPart& part = manifest.parts[index];
    NodeReport node{part,
                    index == 0 ? job.image.path() : locate_part(job.image.path(), manifest, index)};
    node.size = status_of(node.path).value_or({}).st_size;
    if (const Status opened = index == 0 ? Status() : open_part(node.path, part.header);
        !opened.ok())
      node.problem = opened.error().message;
    nodes.push_back(std::move(node));
  }
  return nodes;
}

String nodes_text(std::span<const NodeReport> nodes, bool all) {
  if (nodes.empty()) return {};
  const size_t shown = rows_to_show(nodes.size(), 8, all);
  Table table("llrrl");
  table.add({"Node", "Ranks", "Processes", "Image", "File"});
  uint64_t total = 0;
  String problems;
  for (const NodeReport& node : nodes) {
    total += node.size;
    if (!node.problem.empty()) problems += cat("  Note: ", node.problem, ".\n");
    if (&node >= nodes.data() + shown) continue;
    table.add({printable(node.part.saved_on), rank_list(node.part.ranks), cat(node.part.processes),
               human_size(node.size), printable(node.path)});
  }
  return cat("\nThe job spans ", nodes.size(), " nodes, with ", human_size(total), " in all\n",
             table.render(), more_line(nodes.size() - shown), problems,
             "The rest of this report is of the first node; --rank N shows that of a rank.\n");
}

void put_nodes(Json& json, std::span<const NodeReport> nodes) {
  json.records("nodes", nodes, [&](const NodeReport& node) {
    json.put("name", node.part.saved_on);
    json.put("first_name", node.part.first_node.name);
    json.put("ranks", node.part.ranks);
    json.put("processes", node.part.processes);
    json.put("path", node.path);
    json.put("size", node.size);
    json.put("problem", node.problem);
  });
}

}  // namespace cr
