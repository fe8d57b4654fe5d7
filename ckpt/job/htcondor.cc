#include "ckpt/job/htcondor.h"

#include "ckpt/sys/file.h"

namespace cr {

CondorJob::CondorJob(Environment environment)
    : sandbox_(find_variable(environment, "_CONDOR_SCRATCH_DIR").value_or("")) {
  const std::optional<Text> path = find_variable(environment, "_CONDOR_JOB_AD");
  if (path) description_ = read_file(String(*path)).value_or({});
}

String CondorJob::attribute(Text name) const {
  for (Text rest = description_; !rest.empty();) {
    Text line = take_until(rest, '\n');
    if (trim(take_until(line, '=')) != name) continue;
    String value(trim(line));
    std::erase(value, '"');
    return value;
  }
  return {};
}

bool CondorJob::restarts_after_checkpoint() const {
  // Only a complete job ad can show that HTCondor would take the exit for the end of the job.
  const bool is_described = !attribute("ShouldTransferFiles").empty();
  return !sandbox_.empty() && (!is_described || !attribute("SuccessCheckpointExitCode").empty());
}

void CondorJob::warn_of_lost_images(const JobContext& context) const {
  Text image = context.image;
  const bool in_sandbox = !sandbox_.empty() && image.starts_with(cat(sandbox_, '/'));
  if (!in_sandbox || attribute("ShouldTransferFiles").empty()) return;
  image.remove_prefix(sandbox_.size() + 1);
  const auto advise = [&](const auto&... change) {
    log_warning("HTCondor may lose ", quote(image),
                " and start this job over; in the submit file, ", change...);
  };
  if (attribute("SuccessCheckpointExitCode") != cat(context.settings.exit_code)) {
    advise("set checkpoint_exit_code = ", context.settings.exit_code);
  }
  if (attribute("WhenToTransferOutput") != "ON_EXIT_OR_EVICT") {
    advise("set when_to_transfer_output = ON_EXIT_OR_EVICT");
  }
  if (omits("TransferCheckpoint", image)) advise("add it to transfer_checkpoint_files");
  if (omits("TransferOutput", image)) advise("leave out transfer_output_files");
}

// Whether the attribute `list_name` lists files to transfer, and leaves out the image. Without a
// list, HTCondor transfers every new file. An entry may be a directory.
bool CondorJob::omits(Text list_name, Text image) const {
  const String list = attribute(list_name);
  for (Text rest = list; !rest.empty();) {
    Text entry = trim(take_until(rest, ','));
    if (entry.ends_with('/')) entry.remove_suffix(1);
    if (image == entry || image.starts_with(cat(entry, '/'))) return false;
  }
  return !list.empty();
}

}  // namespace cr
