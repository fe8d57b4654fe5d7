// ckpt diff: shows what grew or changed between two images.
#include <algorithm>
#include <deque>

#include "ckpt/sys/log.h"
#include "cli/analysis/comparison.h"
#include "cli/report/json.h"
#include "cli/report/layout.h"
#include "cli/subcommand.h"

namespace cr {
namespace {

String process_label(const Process& process) {
  return cat(process.pid, ' ', printable(process.name),
             process.rank >= 0 ? cat(", rank ", process.rank) : String());
}

String growth_text(const Comparison& comparison, bool is_tree, bool all) {
  const Vector<SegmentChange>& changes = comparison.segments;
  if (changes.empty()) return "No segment has changed in size.\n";
  Table table("lrrrrrl");
  table.add({"Segment", "Growth", "Per hour", "Old", "New", "Mapped", is_tree ? "Process" : ""});
  const size_t shown = rows_to_show(changes.size(), 12, all);
  for (const SegmentChange& change : std::span(changes).first(shown)) {
    table.add({String(trim(cat(change.kind, ' ', printable(change.name)))),
               signed_size(change.growth()), signed_size(comparison.per_hour(change.growth())),
               human_size(change.before.used), human_size(change.after.used),
               signed_size(change.mapped_growth()), is_tree ? process_label(*change.process) : ""});
  }
  return cat(table.render(""), more_line(changes.size() - shown, ""), "\nIn all ",
             signed_size(comparison.growth()), " in ", human_duration(std::abs(comparison.elapsed)),
             ", or ", signed_size(comparison.per_hour(comparison.growth())), " per hour.\n");
}

String items_text(Text title, const Vector<ListItem>& items, bool with_pid, bool all) {
  if (items.empty()) return "";
  const size_t shown = rows_to_show(items.size(), 10, all);
  Table table("rll");
  for (const ListItem& each : std::span(items).first(shown)) {
    table.add(
        {cat(each.number), printable(each.name), with_pid ? cat("in process ", each.pid) : ""});
  }
  return cat('\n', title, ": ", items.size(), '\n', table.render(),
             more_line(items.size() - shown));
}

String comparison_text(const Comparison& comparison, bool is_tree, bool all) {
  return cat(growth_text(comparison, is_tree, all),
             items_text("New descriptors", comparison.descriptors.added, is_tree, all),
             items_text("Closed descriptors", comparison.descriptors.removed, is_tree, all),
             items_text("New threads", comparison.threads.added, is_tree, all),
             items_text("Ended threads", comparison.threads.removed, is_tree, all),
             items_text("New processes", comparison.processes.added, false, all),
             items_text("Ended processes", comparison.processes.removed, false, all));
}

void put_list_changes(Json& json, Text name, Text number_key, const ListChanges& changes) {
  const auto put_item = [&](const ListItem& each) {
    json.put("pid", each.pid);
    json.put(number_key, each.number);
    json.put("name", each.name);
  };
  json.record(name, [&] {
    json.records("added", changes.added, put_item);
    json.records("removed", changes.removed, put_item);
  });
}

String comparison_json(const Comparison& comparison) {
  Json json;
  json.seconds("elapsed_seconds", comparison.elapsed);
  json.put("growth", comparison.growth());
  json.put("growth_per_hour", comparison.per_hour(comparison.growth()));
  json.records("segments", comparison.segments, [&](const SegmentChange& change) {
    json.put("pid", change.process->pid);
    change.process->rank >= 0 ? json.put("rank", change.process->rank) : json.null("rank");
    json.put("kind", change.kind);
    json.put("name", change.name);
    json.put("growth", change.growth());
    json.put("growth_per_hour", comparison.per_hour(change.growth()));
    json.put("old", change.before.used);
    json.put("new", change.after.used);
    json.put("mapped_growth", change.mapped_growth());
  });
  put_list_changes(json, "descriptors", "number", comparison.descriptors);
  put_list_changes(json, "threads", "tid", comparison.threads);
  put_list_changes(json, "processes", "pid", comparison.processes);
  return json.render();
}

Result<int> diff(const Arguments& arguments) {
  CR_ASSIGN(const SavedJob before, open_chosen_part(arguments, "OLD"));
  CR_ASSIGN(const SavedJob after, open_chosen_part(arguments, "NEW"));
  CR_ASSIGN(Comparison comparison, compare(before, after));
  std::deque<SavedJob> parts;  // The comparison points into them.
  const size_t nodes = arguments.has("rank") ? 0 : before.snapshot.manifest.parts.size();
  if (!arguments.has("rank") && nodes != after.snapshot.manifest.parts.size())
    return failure("the two jobs span different numbers of nodes; compare one node with --rank");
  for (size_t index = 1; index < nodes; index++) {
    for (const SavedJob* job : {&before, &after}) {
      CR_ASSIGN(SavedJob part, job->open_part(index));
      parts.push_back(std::move(part));
    }
    CR_TRY(compare_further(comparison, parts.end()[-2], parts.back()));
  }
  if (before.snapshot.context.origin.started_at != after.snapshot.context.origin.started_at) {
    log_warning("these are images of different jobs, so growth per hour means little");
  } else if (comparison.elapsed < 0) {
    log_warning(quote(after.image.path()), " is the older image; name it first to see growth");
  }
  const bool is_tree =
      nodes > 1 || before.snapshot.processes.size() > 1 || after.snapshot.processes.size() > 1;
  CR_TRY(print(arguments.has("json") ? comparison_json(comparison)
                                     : comparison_text(comparison, is_tree, arguments.has("all"))));
  return 0;
}

}  // namespace

Subcommand diff_command() {
  using Form = Parameter::Form;
  return {"diff",
          "Show what grew or changed between two images of a job",
          "  ckpt save 4711 && cp sim.ckpt before.ckpt\n"
          "  sleep 600\n"
          "  ckpt save 4711 && ckpt diff before.ckpt sim.ckpt\n",
          {{Form::kFlag, "json", "Print JSON"},
           {Form::kFlag, "all", "Show long lists in full"},
           {Form::kValue, "rank", "Compare only the node of this MPI rank", "N"},
           {Form::kPositional, "OLD", "The earlier image"},
           {Form::kPositional, "NEW", "The later image"}},
          diff};
}

}  // namespace cr
