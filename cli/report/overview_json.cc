// Renders an Overview as JSON. docs/inspecting.md lists the keys, and scripts rely on them.
#include "ckpt/state/descriptors.h"
#include "ckpt/sys/clock.h"
#include "cli/report/json.h"
#include "cli/report/layout.h"
#include "cli/report/overview.h"

namespace cr {
namespace {

void put_usage(Json& json, const Usage& usage) {
  json.put("mapped", usage.mapped);
  json.put("resident", usage.resident);
  json.put("used", usage.used);
  json.put("stored", usage.stored);
}

void put_segment(Json& json, const SavedJob& job, const Segment& segment) {
  json.put("kind", segment.kind);
  json.put("name", segment.name);
  put_usage(json, segment.usage);
  json.records("mappings", segment.mappings, [&](const Mapping* mapping) {
    json.put("start", hex_address(mapping->range.start));
    json.put("end", hex_address(mapping->range.end));
    json.put("permissions", permissions(*mapping));
    json.put("name", mapping->name);
    json.put("offset", mapping->offset);
    put_usage(json, usage_of(job, *mapping));
  });
}

void put_thread(Json& json, const ProcessOverview& overview, const Thread& thread) {
  json.put("tid", thread.tid);
  json.put("name", thread.name);
  json.seconds("cpu_seconds", thread.cpu_time);
  if (overview.backtraces.empty()) return;
  const size_t index = &thread - overview.process.threads.data();
  json.records("backtrace", overview.backtraces[index], [&](const Frame& frame) {
    json.put("address", hex_address(frame.address));
    json.put("function", frame.function);
    json.put("function_offset", frame.function_offset);
    json.put("module", frame.module);
    json.put("module_address", hex_address(frame.module_address));
    json.put("in_runtime", frame.in_runtime);
  });
}

void put_descriptor(Json& json, const Overview& whole, const Descriptor& descriptor) {
  const OpenFile* file = whole.job.open_file(descriptor.open_file);
  json.put("number", descriptor.number);
  json.put("kind", file != nullptr ? kind_name(file->kind) : "");
  json.put("name", file != nullptr ? file->label : "");
  json.put("mode", file != nullptr ? access_mode(*file) : "");
  json.put("offset", whole.files.offset(descriptor.open_file).value_or(-1));
  json.put("close_on_exec", descriptor.close_on_exec);
  json.put("stream", descriptor.stream);
  json.put("open_file", descriptor.open_file);
}

void put_process(Json& json, const Overview& whole, const ProcessOverview& overview) {
  const SavedJob& job = whole.job;
  const Process& process = overview.process;
  json.put("pid", process.pid);
  json.put("parent", process.parent);
  json.put("name", process.name);
  json.put("program", process.program);
  json.put("directory", process.attributes.directory);
  process.rank >= 0 ? json.put("rank", process.rank) : json.null("rank");
  json.put("zombie", process.zombie);
  json.seconds("cpu_seconds", process.cpu_time);
  put_usage(json, total_usage(job, process));
  json.records("segments", overview.segments,
               [&](const Segment& segment) { put_segment(json, job, segment); });
  json.records("descriptors", process.descriptors,
               [&](const Descriptor& descriptor) { put_descriptor(json, whole, descriptor); });
  json.records("threads", process.threads,
               [&](const Thread& thread) { put_thread(json, overview, thread); });
}

void put_job(Json& json, const Overview& overview) {
  const JobContext& context = overview.job.snapshot.context;
  const Host& host = overview.job.snapshot.host;
  json.put("command", context.origin.command);
  json.put("directory", context.directory);
  json.put("scheduler_job", context.scheduler_job);
  json.put("restart_count", context.restart_count);
  json.put("started_at", utc_time(context.origin.started_at));
  json.put("saved_at", utc_time(host.realtime));
  json.seconds("age_seconds", time_between(host.realtime, read_clock(CLOCK_REALTIME)));
  json.record("host", [&] {
    json.put("name", host.name);
    json.put("kernel", host.kernel);
    json.put("cpu", host.cpu.model);
    json.put("ckpt_version", host.ckpt_version);
  });
  json.record("needs", [&] {
    json.put("cpu_features", host.cpu.features);
    json.put("memory", overview.memory_needed);
    json.put("namespaces", overview.needs_namespaces);
    json.put("files", overview.needed_files);
  });
}

}  // namespace

Result<String> overview_json(const Overview& overview, bool all) {
  const SavedJob& job = overview.job;
  Json json;
  json.record("image", [&] {
    json.put("path", job.image.path());
    json.put("format", job.image.format_version());
    json.put("size", job.file_size());
    json.put("memory", overview.storage.memory);
    json.put("files", overview.storage.files);
    json.put("symbols", overview.storage.symbols);
    json.put("other", overview.storage.other);
  });
  put_job(json, overview);
  json.records("carried_files", overview.carried_files, [&](const CarriedFile& file) {
    json.put("path", file.path);
    json.put("size", file.size);
    json.put("stored", file.stored);
  });
  put_nodes(json, overview.nodes);
  put_undo(json, overview.undo);
  json.records("processes", overview.processes,
               [&](const ProcessOverview& process) { put_process(json, overview, process); });
  if (all) {
    json.begin_record("details");
    for (const KindState& state : job.snapshot.kinds) {
      json.begin_record(kind_name(state.kind));
      CR_TRY(describe_kind(state, json));
      json.end();
    }
    json.end();
  }
  return json.render();
}

}  // namespace cr
