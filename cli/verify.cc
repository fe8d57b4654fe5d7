// ckpt verify: checks every byte of an image, and whether this host can resume it.
#include <unistd.h>

#include "ckpt/image/io/image_file.h"
#include "ckpt/image/io/kept_images.h"
#include "cli/analysis/saved_job.h"
#include "cli/report/layout.h"
#include "cli/report/undo_report.h"
#include "cli/subcommand.h"
#include "restart/restart.h"

namespace cr {
namespace {

// Adds the other parts' sizes to `size`, and what their journals will undo to `undone_paths`.
Status verify_other_parts(const SavedJob& head, uint64_t& size, Vector<String>& undone_paths) {
  for (size_t index = 1; index < head.snapshot.manifest.parts.size(); index++) {
    CR_ASSIGN(const SavedJob part, head.open_part(index));
    CR_TRY(part.image.verify_all());
    size += part.file_size();
    CR_ASSIGN(const UndoReport undo, report_undo(part));
    for (const PlannedChange& change : undo.changes) undone_paths.push_back(change.path);
  }
  std::ranges::sort(undone_paths);
  return {};
}

Status verify_one(const std::string& image, const Arguments& arguments) {
  const bool is_one_part = arguments.has("rank");
  CR_ASSIGN(const SavedJob job, is_one_part ? SavedJob::open_rank(image, arguments.last("rank"))
                                            : SavedJob::open(image));
  CR_TRY(job.image.verify_all());
  uint64_t size = job.file_size();
  Vector<String> undone_elsewhere;
  if (!is_one_part) CR_TRY(verify_other_parts(job, size, undone_elsewhere));
  const String& path = job.image.path();
  CR_TRY(print(cat(quote(path), " is sound: ", human_size(size), " checked.\n")));
  if (is_one_part) return {};
  CR_ASSIGN(RestoreContext restore_context,
            open_for_restart(path, invocation_of(arguments), Purpose::kVerify));
  restore_context.shared_files.undone_paths = std::move(undone_elsewhere);
  CR_TRY(print(undo_text(report_undo(restore_context), false)));
  CR_TRY(check_restart(restore_context));
  if (const JobContext& context = restore_context.context; context.spans_nodes())
    return print(cat("It needs ", context.part.count,
                     " nodes under Slurm, and this host can be the first.\n"));
  return print(cat("This host can resume it, ",
                   restore_context.cycles_pids
                       ? "with its old process ids, which it takes back by pid cycling.\n"
                   : restore_context.keep_ids ? "with its old process ids.\n"
                                              : "with a new process id.\n"));
}

// Exits with the worst status of any image.
Result<int> verify(const Arguments& arguments) {
  const std::vector<std::string> images = arguments.all("IMAGE");
  int worst = 0;
  for (const std::string& image : images) {
    const Status verified = verify_one(image, arguments);
    if (verified.ok()) continue;
    const Error& error = verified.error();
    const bool needs_name = images.size() > 1 && error.message.find(quote(image)) == String::npos;
    log_problem(needs_name ? cat(quote(image), ": ") : String(), error.message);
    const String older = storage::kept_image_path(String(image), 1);
    if (error.code == storage::kImageIsDamaged && storage::begins_as_image(older))
      write_log_line("", cat("'ckpt run' would try the older image ", quote(older), " instead"));
    worst = std::max(worst, error.exit_status);
  }
  return worst;
}

}  // namespace

Subcommand verify_command() {
  using Form = Parameter::Form;
  return {"verify",
          "Check every byte of an image, and whether this host can resume it",
          "  ckpt verify sim.ckpt   # exits 0, 86 (sound, but not for this host) or 125\n"
          "  ckpt verify *.ckpt     # exits with the worst of their statuses\n",
          {{Form::kValue, "allow", "As for ckpt restart", "cpu,files,program,owner"},
           {Form::kValue, "ids", "As for ckpt restart", "auto|keep|new"},
           {Form::kFlag, "here", "As for ckpt restart"},
           {Form::kValue, "rank", "Check only the bytes of this MPI rank's node", "N"},
           {Form::kOneOrMore, "IMAGE", "The images to check"}},
          verify};
}

}  // namespace cr
