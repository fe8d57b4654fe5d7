// Renders an Overview as text for a terminal.
#include <sys/wait.h>

#include <algorithm>
#include <map>
#include <set>

#include "ckpt/state/descriptors.h"
#include "ckpt/sys/clock.h"
#include "cli/report/backtrace_text.h"
#include "cli/report/layout.h"
#include "cli/report/overview.h"

namespace cr {
namespace {

constexpr Text kUnderValue = "           ";

String heading(Text label, Text value) {
  return cat(label, kUnderValue.substr(label.size()), value, '\n');
}

String command_text(std::span<const String> command, bool all) {
  constexpr size_t kLongest = 400;
  Vector<String> words;
  for (const String& word : command) {
    const bool plain = !word.empty() && word.find_first_of(" \t\n\"'$;&|<>*?()") == String::npos;
    const String shown = all || word.size() <= kLongest ? word : word.substr(0, kLongest) + "...";
    words.push_back(plain ? printable(shown) : quote(shown));
  }
  const size_t shown = rows_to_show(words.size(), 30, all);
  return cat(joined(std::span(words).first(shown), " "), shown < words.size() ? " ..." : "");
}

String storage_text(const Overview& overview) {
  const StorageBreakdown& storage = overview.storage;
  Vector<String> parts;
  for (const auto& [name, size] : {std::pair("memory", storage.memory),
                                   {"files and shared memory", storage.files},
                                   {"symbols", storage.symbols},
                                   {"other", storage.other}}) {
    if (size > 0) parts.push_back(cat(name, ' ', human_size(size)));
  }
  const uint64_t size = overview.job.file_size();
  const bool shares = storage.memory + storage.files + storage.symbols > size;
  return cat(human_size(size), shares ? ", with repeats stored once: " : ": ", joined(parts, ", "));
}

String job_text(const Overview& overview, bool all) {
  const JobContext& context = overview.job.snapshot.context;
  const Host& host = overview.job.snapshot.host;
  const auto when = [now = read_clock(CLOCK_REALTIME)](int64_t time) {
    return cat(utc_time(time), ", ", human_duration(time_between(time, now)), " ago");
  };
  return cat(
      heading("Command", command_text(context.origin.command, all)),
      heading("Directory", printable(context.directory)),
      context.scheduler_job.empty() ? "" : heading("Scheduler", printable(context.scheduler_job)),
      heading("Started", when(context.origin.started_at)),
      heading("Saved", cat(when(host.realtime), ", by ckpt ", printable(host.ckpt_version))),
      heading("Host", printable(cat(host.name, ", Linux ", host.kernel, ", ", host.cpu.model))),
      heading("Restarts", cat(context.restart_count)), heading("Image", storage_text(overview)));
}

String needs_text(const Overview& overview, bool all) {
  const Vector<String>& features = overview.job.snapshot.host.cpu.features;
  String out = "\nTo resume it, a host needs\n";
  out += heading("  memory", human_size(overview.memory_needed));
  out += heading("  CPU", wrapped(printable(cat("x86-64 ", joined(features, " "))), kUnderValue));
  if (overview.needs_namespaces)
    out += heading("  kernel", "user namespaces, to keep the job's System V ids");
  const Vector<String>& files = overview.needed_files;
  const size_t shown = rows_to_show(files.size(), 5, all);
  for (size_t i = 0; i < shown; i++) out += heading(i == 0 ? "  files" : "", printable(files[i]));
  return out + more_line(files.size() - shown, kUnderValue);
}

String carried_files_text(std::span<const CarriedFile> files, bool all) {
  if (files.empty()) return "";
  const size_t shown = rows_to_show(files.size(), 5, all);
  Table table("rrl");
  table.add({"Size", "Stored", "Name"});
  for (const CarriedFile& file : files.first(shown)) {
    table.add({human_size(file.size), human_size(file.stored), printable(file.path)});
  }
  return cat("\nFiles in the image\n", table.render(), more_line(files.size() - shown));
}

String segment_label(const Segment& segment, bool all) {
  const bool is_code =
      segment.kind == "library" || segment.kind == "code" || segment.kind == "data";
  const Text name = is_code && !all ? base_name(segment.name) : Text(segment.name);
  return name.empty() ? String(segment.kind) : cat(segment.kind, ' ', printable(name));
}

// The job's data, heap and stack are always shown; the smaller of the others share a row.
Vector<Segment> summarise(Vector<Segment> segments) {
  const size_t shown = rows_to_show(segments.size(), 8, false);
  Vector<Segment> kept;
  Segment rest{.kind = "other"};
  for (size_t i = 0; i < segments.size(); i++) {
    const Text kind = segments[i].kind;
    if (i < shown || kind == "heap" || kind == "stack" || kind == "data") {
      kept.push_back(std::move(segments[i]));
    } else {
      rest.usage += segments[i].usage;
    }
  }
  rest.name = cat('(', counted(segments.size() - kept.size(), "segment"), ')');
  if (kept.size() < segments.size()) kept.push_back(std::move(rest));
  return kept;
}

String segments_text(const SavedJob& job, const ProcessOverview& overview, bool all) {
  const Vector<Segment> segments = all ? overview.segments : summarise(overview.segments);
  uint64_t full = 0;
  for (const Segment& each : segments)
    full = std::max({full, each.usage.resident, each.usage.stored});
  Table table("lrrrl");
  const auto add = [&](const String& label, const Usage& usage, const String& last) {
    table.add({label, human_size(usage.mapped), human_size(usage.resident),
               human_size(usage.stored), last});
  };
  table.add({"Segment", "Mapped", "Resident", "Stored", bar_legend("stored", "resident")});
  for (const Segment& segment : segments) {
    add(segment_label(segment, all), segment.usage,
        bar(segment.usage.stored, segment.usage.resident, full));
    if (!all) continue;
    for (const Mapping* mapping : segment.mappings) {
      add(cat("  ", Hex{mapping->range.start}, '-', Hex{mapping->range.end}, ' ',
              permissions(*mapping)),
          usage_of(job, *mapping), mapping->name == segment.name ? "" : printable(mapping->name));
    }
  }
  add("total", total_usage(job, overview.process), "");
  return cat('\n', table.render());
}

String descriptors_text(const Overview& whole, const Process& process, bool all) {
  if (process.descriptors.empty()) return "";
  const size_t shown = rows_to_show(process.descriptors.size(), 12, all);
  Table table("rllrl");
  table.add({"Descriptor", "Kind", "Mode", "Offset", "Name"});
  std::map<Text, size_t> hidden;
  for (size_t i = 0; i < process.descriptors.size(); i++) {
    const Descriptor& descriptor = process.descriptors[i];
    const OpenFile* file = whole.job.open_file(descriptor.open_file);
    const Text kind = descriptor.stream >= 0 || file == nullptr ? "stream" : kind_name(file->kind);
    if (i >= shown) {
      hidden[kind]++;
    } else if (file == nullptr) {
      table.add({cat(descriptor.number), String(kind)});
    } else {
      const std::optional<int64_t> offset = whole.files.offset(descriptor.open_file);
      table.add({cat(descriptor.number), String(kind), access_mode(*file),
                 offset ? cat(*offset) : "", printable(file->label)});
    }
  }
  for (const auto& [kind, count] : hidden) {
    table.add({"...", String(kind), "", "", cat(count, " more (--all lists them)")});
  }
  return cat('\n', table.render());
}

String threads_text(const Process& process, bool all) {
  const size_t shown = rows_to_show(process.threads.size(), 8, all);
  Table table("rrl");
  table.add({"    Thread", "CPU time", "Name"});
  for (const Thread& thread : std::span(process.threads).first(shown)) {
    table.add({cat(thread.tid), human_duration(thread.cpu_time), printable(thread.name)});
  }
  return cat('\n', table.render(), more_line(process.threads.size() - shown));
}

String process_text(const Overview& whole, const ProcessOverview& overview, bool all) {
  const Process& process = overview.process;
  if (process.zombie) {
    const int status = process.wait_status;
    return cat("\nProcess ", process.pid, ' ', quote(process.name), " has ended with ",
               WIFSIGNALED(status) ? cat("signal ", WTERMSIG(status))
                                   : cat("status ", WEXITSTATUS(status)),
               ", and its parent has not waited for it\n");
  }
  return cat("\nProcess ", process.pid, ": ", printable(process.program), ", ",
             counted(process.threads.size(), "thread"), ", ", human_duration(process.cpu_time),
             " of CPU time\n", segments_text(whole.job, overview, all),
             descriptors_text(whole, process, all), threads_text(process, all),
             backtraces_text(process, overview.backtraces, all));
}

// Each process with its depth, children straight after their parent.
Vector<std::pair<const Process*, size_t>> in_tree_order(std::span<const Process> processes) {
  std::map<int, size_t> seen;
  // The last element lists the processes without a parent in the job.
  Vector<Vector<size_t>> children(processes.size() + 1);
  for (size_t i = 0; i < processes.size(); i++) {
    const auto parent = seen.find(processes[i].parent);
    children[parent == seen.end() ? processes.size() : parent->second].push_back(i);
    seen[processes[i].pid] = i;
  }
  Vector<std::pair<const Process*, size_t>> order;
  for (Vector<std::pair<size_t, size_t>> due = {{processes.size(), 0}}; !due.empty();) {
    const auto [index, depth] = due.back();
    due.pop_back();
    if (index < processes.size()) order.emplace_back(&processes[index], depth - 1);
    for (size_t i = children[index].size(); i-- > 0;)
      due.emplace_back(children[index][i], depth + 1);
  }
  return order;
}

String tree_text(const SavedJob& job, bool all) {
  const auto order = in_tree_order(job.snapshot.processes);
  if (order.size() == 1) return "";
  constexpr size_t kDeepest = 16;
  const size_t shown = rows_to_show(order.size(), 40, all);
  Table table("rlrrr");
  table.add({"Pid", "Name", "Threads", "Resident", "Stored"});
  for (const auto& [process, depth] : std::span(order).first(shown)) {
    const Usage usage = total_usage(job, *process);
    table.add({cat(process->pid),
               cat(String(2 * std::min(depth, kDeepest), ' '), printable(process->name),
                   process->rank >= 0 ? cat(" (rank ", process->rank, ')') : String()),
               process->zombie ? "ended" : cat(process->threads.size()), human_size(usage.resident),
               human_size(usage.stored)});
  }
  return cat('\n', order.size(), " processes\n", table.render(), more_line(order.size() - shown));
}

std::set<int> largest_processes(const SavedJob& job, bool all) {
  Vector<std::pair<uint64_t, int>> sizes;
  for (const Process& process : job.snapshot.processes) {
    sizes.emplace_back(total_usage(job, process).used, process.pid);
  }
  std::sort(sizes.rbegin(), sizes.rend());
  sizes.resize(rows_to_show(sizes.size(), 3, all));
  std::set<int> pids;
  for (const auto& [size, pid] : sizes) pids.insert(pid);
  return pids;
}

}  // namespace

String overview_text(const Overview& overview, bool all) {
  String out = cat(job_text(overview, all), nodes_text(overview.nodes, all),
                   needs_text(overview, all), carried_files_text(overview.carried_files, all),
                   undo_text(overview.undo, all), tree_text(overview.job, all));
  const std::set<int> in_detail = largest_processes(overview.job, all);
  for (const ProcessOverview& each : overview.processes) {
    if (in_detail.contains(each.process.pid)) {
      out += process_text(overview, each, all);
    } else if (!each.backtraces.empty()) {
      out += cat("\nProcess ", each.process.pid, ": ", printable(each.process.program), '\n',
                 backtraces_text(each.process, each.backtraces, all));
    }
  }
  if (in_detail.size() == overview.processes.size()) return out;
  return cat(out, "\nOnly the ", in_detail.size(),
             " largest processes are shown in full; see --all.\n");
}

}  // namespace cr
