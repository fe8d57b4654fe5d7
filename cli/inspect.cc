// ckpt inspect: shows the job in an image.
#include "cli/report/layout.h"
#include "cli/report/overview.h"
#include "cli/subcommand.h"

namespace cr {
namespace {

Result<int> inspect(const Arguments& arguments) {
  CR_ASSIGN(const SavedJob job, open_chosen_part(arguments, "IMAGE"));
  CR_ASSIGN(const Overview overview, make_overview(job, arguments.has("backtrace")));
  const bool all = arguments.has("all");
  CR_ASSIGN(const String report,
            arguments.has("json") ? overview_json(overview, all) : overview_text(overview, all));
  CR_TRY(print(report));
  return 0;
}

}  // namespace

Subcommand inspect_command() {
  using Form = Parameter::Form;
  return {"inspect",
          "Show the job in an image: memory, descriptors, threads, stacks",
          "  ckpt inspect sim.ckpt               # why is it so large?\n"
          "  ckpt inspect --backtrace sim.ckpt   # where is it stuck?\n"
          "  ckpt inspect --json sim.ckpt\n",
          {{Form::kFlag, "json", "Print JSON"},
           {Form::kFlag, "backtrace", "Add every thread's stack"},
           {Form::kFlag, "all", "Show long lists in full, and every mapping"},
           {Form::kValue, "rank", "Show the node of this MPI rank", "N"},
           {Form::kPositional, "IMAGE", "The image to read"}},
          inspect};
}

}  // namespace cr
