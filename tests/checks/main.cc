// The checks of docs/hardening.md. They work in the current directory.
#include <sys/prctl.h>

#include <cstdio>

#include "rounds.h"

namespace checks {

void expect_equal(const Record& before, const Record& after, const std::string& what) {
  if (before != after) throw Finding(what + ":\n" + differences(before, after));
}

void report(const std::string& round, const Finding& finding, const Job& job) {
  constexpr size_t kLines = 5;
  std::printf("WRONG: %s: %s\n", round.c_str(), finding.what());
  const std::string log = job.log();
  const std::vector<std::string_view> lines = split(log, '\n');
  for (size_t i = lines.size() - std::min(lines.size(), kLines); i < lines.size(); i++) {
    std::printf("  | %s\n", std::string(lines[i]).c_str());
  }
  std::fflush(stdout);
}

}  // namespace checks

int main(int argc, char** argv) try {
  const std::string check = argc > 1 ? argv[1] : "";
  if (argc < 5 || (check != "generations" && check != "faults")) {
    std::fputs("usage: checks generations|faults CKPT FIRST_SEED ROUNDS [FAULT]\n", stderr);
    return 2;
  }
  const std::string self = checks::link_target("/proc/self/exe");
  const checks::Options options{argv[2], self.substr(0, self.rfind('/')), std::stoull(argv[3]),
                                static_cast<unsigned>(std::stoul(argv[4])),
                                argc > 5 ? argv[5] : ""};
  for (int fd = STDERR_FILENO + 1; fd < 1024; fd++) close(fd);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const auto run = check == "faults" ? checks::run_injections : checks::run_generations;
  return run(options) == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "checks: %s\n", error.what());
  return 2;
}
