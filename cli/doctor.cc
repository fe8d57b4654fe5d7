// ckpt doctor: says what this host allows, and what follows for jobs.
#include <unistd.h>

#include <array>
#include <csignal>

#include "ckpt/job/settings.h"
#include "ckpt/sys/file.h"
#include "ckpt/sys/forced.h"
#include "cli/host/findings.h"
#include "cli/host/trial.h"
#include "cli/report/json.h"
#include "cli/report/layout.h"
#include "cli/subcommand.h"

namespace cr {
namespace {

using Grade = Finding::Grade;

Finding trial_finding(Text topic, Text ids, Grade on_failure) {
  const Result<TrialTimes> times = try_restart(ids);
  if (!times.ok()) return {topic, on_failure, "failed", times.error().message};
  return {topic, Grade::kGood,
          cat("a shell was evicted in ", human_duration(times->save), " and resumed in ",
              human_duration(times->restart))};
}

Text grade_word(Grade grade) {
  constexpr std::array<Text, 3> kWords = {"ok", "limited", "FAILED"};
  return kWords[static_cast<size_t>(grade)];
}

String findings_text(std::span<const Finding> findings, Text conclusion) {
  const String indent(28, ' ');
  const auto padded = [](Text text, size_t width) {
    return cat(text, String(width - text.size(), ' '));
  };
  String out;
  for (const Finding& finding : findings) {
    out += cat(padded(cat(padded(grade_word(finding.grade), 9), finding.topic), indent.size()),
               finding.fact, '\n');
    if (!finding.consequence.empty())
      out += cat(indent, wrapped(finding.consequence, indent), '\n');
  }
  return cat(out, '\n', conclusion, '\n');
}

String findings_json(std::span<const Finding> findings, bool works) {
  Json json;
  json.put("works", works);
  json.records("findings", findings, [&](const Finding& finding) {
    json.put("topic", finding.topic);
    json.put("verdict", finding.grade == Grade::kBroken ? "failed" : grade_word(finding.grade));
    json.put("fact", finding.fact);
    json.put("consequence", finding.consequence);
  });
  return json.render();
}

Result<int> doctor(const Arguments& arguments) {
  set_forced(find_variable(environ, "CKPT_FORCE").value_or(""));
  // Descriptors that the caller has left open, or an ignored SIGCHLD, must not make the trials
  // fail.
  close_all_except(std::array{STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO});
  std::ignore = std::signal(SIGCHLD, SIG_DFL);

  Vector<Finding> findings = {trial_finding("restart", "new", Grade::kBroken),
                              trial_finding("restart, same ids", "keep", Grade::kLimited)};
  const bool works = findings[0].grade == Grade::kGood;
  const bool keeps_ids = findings[1].grade == Grade::kGood;
  for (Finding& finding : examine_host()) findings.push_back(std::move(finding));
  const Text conclusion = !works      ? "ckpt does not work on this host."
                          : keeps_ids ? "ckpt works here, for threaded jobs and process trees too."
                                      : "ckpt works here for single processes, but not for trees.";
  CR_TRY(print(arguments.has("json") ? findings_json(findings, works)
                                     : findings_text(findings, conclusion)));
  return works ? 0 : kExitFailed;
}

}  // namespace

Subcommand doctor_command() {
  return {"doctor",
          "Try a checkpoint and a restart, and say what this host allows",
          "  ckpt doctor\n"
          "  srun ckpt doctor   # on a compute node\n",
          {{Parameter::Form::kFlag, "json", "Print JSON"}},
          doctor};
}

}  // namespace cr
