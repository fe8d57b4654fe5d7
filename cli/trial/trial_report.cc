#include "cli/trial/trial_report.h"

#include <map>

#include "ckpt/state/paths/path_utils.h"
#include "cli/report/layout.h"

namespace cr {
namespace {

constexpr size_t kShownLines = 10;
constexpr size_t kShownFiles = 30;

String section(Text heading, std::span<const String> items) {
  if (items.empty()) return {};
  String out = cat('\n', heading, '\n');
  for (const String& item : items) out += cat("  ", item, '\n');
  return out;
}

String figures(const RehearsalResult& result) {
  if (!result.image_size || !result.save_time) return {};
  Table table("ll");
  table.add({"Size of the image", human_size(*result.image_size)});
  table.add({"Time to save", human_duration(*result.save_time)});
  if (result.restart_time) table.add({"Time to resume", human_duration(*result.restart_time)});
  return cat('\n', table.render());
}

// A directory that the job has created or deleted stands for all that is in it. The files in the
// job's own directory come first.
Vector<ChangedFile> summarize(std::span<const ChangedFile> files, Text directory) {
  std::map<Text, Text> changes;
  for (const ChangedFile& file : files) changes[file.path] = file.change;
  Vector<ChangedFile> summary;
  for (const auto& [change, path] : files) {
    const auto parent = changes.find(directory_name(path));
    if (change != "changed" && parent != changes.end() && parent->second == change) continue;
    const auto child = changes.lower_bound(path + '/');
    const bool holds_more = child != changes.end() && is_within(child->first, path);
    const bool is_below = directory != "/" && path != directory && is_within(path, directory);
    summary.push_back({change, cat(Text(path).substr(is_below ? directory.size() + 1 : 0),
                                   holds_more ? "/" : "")});
  }
  std::stable_partition(summary.begin(), summary.end(),
                        [](const ChangedFile& f) { return f.path[0] != '/'; });
  return summary;
}

String changed_files(std::span<const ChangedFile> files) {
  if (files.empty()) return {};
  const size_t shown = rows_to_show(files.size(), kShownFiles, false);
  Table table("ll");
  for (const auto& [change, path] : files.first(shown))
    table.add({String(change), printable(path)});
  if (shown < files.size()) table.add({"...", cat("and ", files.size() - shown, " more")});
  return cat("\nFiles that the job changed, and that ckpt has put back\n", table.render());
}

}  // namespace

String last_lines_of(std::initializer_list<String> paths) {
  String out;
  for (const String& path : paths) {
    const Fd file = open_file(path, O_RDONLY).value_or({});
    Bytes end(2 * kKiB);
    const uint64_t size = status_of(file.get()).value_or({}).st_size;
    end.resize(read_at(file.get(), end, subtract_or_zero(size, end.size()), path).value_or(0));
    Vector<Text> lines;
    for (Text rest = text_of(end); !rest.empty();) lines.push_back(take_until(rest, '\n'));
    for (const Text line : std::span(lines).last(std::min(lines.size(), kShownLines)))
      out += cat("  ", printable(line), '\n');
  }
  return out;
}

String trial_report(const RehearsalResult& result, const PutBack& put_back, Text output,
                    Text directory) {
  const bool is_undecided =
      result.was_interrupted || result.has_job_failed || result.finished_after;
  String out = result.obstacles.empty() ? "ckpt can protect this job.\n"
               : is_undecided ? "The trial has not shown that ckpt can protect this job.\n"
                              : "ckpt cannot protect this job.\n";
  out += section("What stood in the way", result.obstacles);
  if (result.has_job_failed && !output.empty()) out += cat("\nThe job's last output\n", output);
  return cat(out, figures(result), section("Warnings", result.warnings),
             changed_files(summarize(put_back.files, directory)),
             put_back.displaced_to.empty()
                 ? String()
                 : cat("  What was taken out of the changed files is in ",
                       quote(put_back.displaced_to), ", until 'ckpt clean'.\n"),
             section("Files that may not be as they were", put_back.problems));
}

}  // namespace cr
