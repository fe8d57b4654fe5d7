// ckpt status: prints a row for each job in some directories.
#include "cli/analysis/saved_job.h"
#include "cli/jobs/job_search.h"
#include "cli/report/json.h"
#include "cli/report/layout.h"
#include "cli/subcommand.h"

namespace cr {
namespace {

Text state_name(JobState state) { return kJobStateNames[static_cast<size_t>(state)]; }

Text program_of(const JobRecord& record) {
  return record.command.empty() ? Text() : base_name(record.command[0]);
}

// The number after `word` in a suffix such as "-task5-rank2".
std::optional<uint64_t> number_after(Text word, Text suffix) {
  const size_t at = suffix.find(word);
  if (at == Text::npos) return std::nullopt;
  suffix.remove_prefix(at + word.size());
  return parse_unsigned(take_until(suffix, '-'));
}

String task_cell(Text suffix) {
  const std::optional<uint64_t> task = number_after("task", suffix);
  const std::optional<uint64_t> rank = number_after("rank", suffix);
  if (!task) return rank ? cat("rank ", *rank) : String("-");
  return rank.value_or(0) != 0 ? cat(*task, " rank ", *rank) : cat(*task);
}

size_t count_in_state(std::span<const JobStatus> jobs, Text name) {
  return std::ranges::count(jobs, name,
                            [](const JobStatus& job) { return state_name(job.record.state); });
}

int64_t age_of(const LastCheckpoint& checkpoint, int64_t now) {
  return std::max<int64_t>(time_between(checkpoint.time, now), 0);
}

String totals_line(std::span<const JobStatus> jobs) {
  Vector<String> counts;
  for (const Text name : kJobStateNames) {
    if (const size_t count = count_in_state(jobs, name)) counts.push_back(cat(count, ' ', name));
  }
  uint64_t size = 0;
  for (const JobStatus& job : jobs) size += job.checkpoint ? job.checkpoint->size : 0;
  return cat(counted(jobs.size(), "job"), counts.empty() ? "" : ": ", joined(counts, ", "),
             size != 0 ? cat("; ", human_size(size), " in newest checkpoints") : String(), '\n');
}

String status_text(std::span<const JobStatus> jobs, int64_t now) {
  Table table("llrlrrrrll");
  if (!jobs.empty()) {
    table.add({"STATE", "PROGRAM", "TASK", "HOST", "RUN TIME", "RESTARTS", "SAVED", "SIZE", "IMAGE",
               "LAST ERROR OR WARNING"});
  }
  const auto cell = [](Text text) { return text.empty() ? String("-") : printable(text); };
  for (const auto& [image, record, checkpoint, has_image] : jobs) {
    Text host = record.host;
    table.add({String(state_name(record.state)), cell(program_of(record)), task_cell(record.task),
               cell(take_until(host, '.')), human_duration(record.run_time),
               cat(record.restart_count),
               checkpoint ? cat(human_duration(age_of(*checkpoint, now)), " ago") : String("-"),
               checkpoint ? human_size(checkpoint->size) : String("-"), printable(image),
               printable(record.problem)});
  }
  return table.render("") + totals_line(jobs);
}

String status_json(std::span<const JobStatus> jobs, int64_t now) {
  Json json;
  json.records("jobs", jobs, [&](const JobStatus& job) {
    const JobRecord& record = job.record;
    json.put("image", job.image);
    json.put("state", state_name(record.state));
    json.put("program", program_of(record));
    json.put("command", record.command);
    for (const Text word : {"task", "rank"}) {
      const std::optional<uint64_t> number = number_after(word, record.task);
      number ? json.put(word, *number) : json.null(word);
    }
    json.put("host", record.host);
    json.put("scheduler_job", record.scheduler_job);
    json.seconds("run_seconds", record.run_time);
    json.put("restarts", record.restart_count);
    json.put("message", record.problem);
    if (!job.checkpoint) return json.null("checkpoint");
    json.record("checkpoint", [&] {
      json.put("time", utc_time(job.checkpoint->time));
      json.seconds("age_seconds", age_of(*job.checkpoint, now));
      json.put("bytes", job.checkpoint->size);
    });
  });
  json.record("totals", [&] {
    for (const Text name : kJobStateNames) json.put(name, count_in_state(jobs, name));
  });
  return json.render();
}

Result<int> status(const Arguments& arguments) {
  FoundJobs found = find_jobs(arguments.all("PATH"));
  std::erase_if(found.jobs, [](const JobStatus& job) { return job.record.is_cleaned; });
  const int64_t now = read_clock(CLOCK_REALTIME);
  CR_TRY(
      print(arguments.has("json") ? status_json(found.jobs, now) : status_text(found.jobs, now)));
  return found.is_complete ? 0 : kExitFailed;
}

}  // namespace

Subcommand status_command() {
  return {"status",
          "Show which jobs are running, evicted, crashed, failed or finished",
          "  ckpt status                  the jobs in and below this directory\n"
          "  ckpt status --json runs/a*\n",
          {{Parameter::Form::kFlag, "json", "Print JSON"},
           {Parameter::Form::kAnyNumber, "PATH", "Directories or images (default: .)"}},
          status};
}

}  // namespace cr
