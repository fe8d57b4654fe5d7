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

Status verify_one(const std::string& image, const Arguments& arguments) {
  CR_ASSIGN(const SavedJob job, SavedJob::open(image));
  CR_TRY(job.image.verify_all());
  const String& path = job.image.path();
  CR_TRY(print(cat(quote(path), " is sound: ", human_size(job.file_size()), " checked.\n")));
  CR_ASSIGN(RestoreContext restore_context,
            open_for_restart(path, invocation_of(arguments), Purpose::kVerify));
  CR_TRY(print(undo_text(report_undo(restore_context), false)));
  CR_TRY(check_restart(restore_context));
  CR_TRY(print(cat("This host can resume it, ",
                   restore_context.cycles_pids
                       ? "with its old process ids, which it takes back by pid cycling.\n"
                   : restore_context.keep_ids ? "with its old process ids.\n"
                                              : "with a new process id.\n")));
  return {};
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
           {Form::kOneOrMore, "IMAGE", "The images to check"}},
          verify};
}

}  // namespace cr
