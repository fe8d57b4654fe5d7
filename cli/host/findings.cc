#include "cli/host/findings.h"

#include <linux/kcmp.h>
#include <linux/magic.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/statfs.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "ckpt/base/range.h"
#include "ckpt/job/settings.h"
#include "ckpt/protocol/tracing.h"
#include "ckpt/state/cpu/x86_64/cpu.h"
#include "ckpt/sys/file.h"
#include "ckpt/sys/forced.h"
#include "cli/host/x86_64/cpu_level.h"

namespace cr {
namespace {

using Grade = Finding::Grade;

bool child_succeeds(long child) {
  int status = 0;
  return child > 0 && sys_retry(SYS_wait4, child, &status, 0, nullptr) == child && status == 0;
}

// Runs a probe in a child process, because a process cannot leave a namespace that it has entered.
bool in_child(bool (*attempt)()) {
  const pid_t child = fork();
  if (child == 0) _exit(attempt() ? 0 : 1);
  return child_succeeds(child);
}

// Ubuntu lets anyone make a user namespace, but withholds the capabilities in it.
bool enter_user_namespace() {
  const String mapping = cat(geteuid(), ' ', geteuid(), " 1");
  return !forced("no-userns") && unshare(CLONE_NEWUSER) == 0 &&
         write_file("/proc/self/uid_map", mapping).ok() && unshare(CLONE_NEWNS) == 0;
}

bool enter_pid_namespace() { return enter_user_namespace() && unshare(CLONE_NEWPID) == 0; }

bool can_mount_proc() {
  return enter_pid_namespace() && in_child([] {
           return mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr) == 0;
         });
}

bool can_choose_ids() {
  if (forced("no-set-tid") || !enter_pid_namespace()) return false;
  const int id = 1;
  // struct clone_args as far as set_tid_size; older headers lack it.
  const std::array<uint64_t, 10> arguments = {0, 0, 0, 0, SIGCHLD, 0, 0, 0, address_of(&id), 1};
  const long child = sys(SYS_clone3, arguments.data(), sizeof arguments);
  if (child == 0) exit_process(0);
  return child_succeeds(child);
}

bool can_shift_clocks() {
  constexpr int kNewTime = 0x80;
  return !forced("no-timens") && enter_user_namespace() && unshare(kNewTime) == 0;
}

bool can_trace() { return probe_tracing().ok(); }

bool can_scan_pages() {
  constexpr unsigned kPagemapScan = 0xc0606610;
  std::array<uint64_t, 12> empty_scan = {12 * sizeof(uint64_t)};
  const Result<Fd> pagemap = open_file("/proc/self/pagemap", O_RDONLY);
  return !forced("no-pagemap-scan") && pagemap.ok() &&
         sys(SYS_ioctl, pagemap->get(), kPagemapScan, empty_scan.data()) >= 0;
}

bool can_compare_files() {
  return !forced("no-kcmp") && sys(SYS_kcmp, own_pid(), own_pid(), KCMP_VM, 0, 0) == 0;
}

bool has_huge_pages() {
  const Result<String> choice = read_file("/sys/kernel/mm/transparent_hugepage/enabled");
  return choice.ok() && choice->find("[never]") == String::npos;
}

struct HostFeature {
  Text topic;
  bool (*available)();
  Text with;     // What to report if the feature is available.
  Text without;  // What to report if it is not.
};

constexpr std::array<HostFeature, 8> kFeatures = {{
    {"user namespaces", enter_user_namespace, "a job can get its old ids back",
     "A single process resumes with new ids. A tree takes its ids back by pid cycling, which is "
     "slower, and exits with 86 if one of them is in use. An administrator can allow them; in a "
     "container, see its seccomp profile."},
    {"pid namespaces", can_mount_proc, "process trees can resume, with a /proc of their own",
     "Process trees resume by pid cycling instead."},
    {"set_tid", can_choose_ids, "ids are set directly",
     "Keeping ids is slower, where it is possible at all."},
    {"time namespaces", can_shift_clocks, "monotonic clocks carry on from any host",
     "A job from a host with more uptime sees CLOCK_MONOTONIC go back. ckpt warns, and wakes its "
     "timed waits."},
    {"ptrace", can_trace, "static programs can be saved",
     "Static programs cannot be saved or resumed here, and 'ckpt attach' does not work."},
    {"PAGEMAP_SCAN", can_scan_pages, "untouched memory is skipped at once",
     "Saving a large, sparse address space is slower."},
    {"kcmp", can_compare_files, "shared descriptors are matched directly",
     "Shared descriptors are matched by probing, which is slower for many on one file."},
    {"huge pages", has_huge_pages, "large jobs resume at full speed",
     "Large jobs take longer to resume."},
}};

Finding examine_kernel() {
  utsname names{};
  uname(&names);
  Text rest = names.release;
  const uint64_t major = parse_unsigned(take_until(rest, '.')).value_or(0);
  const uint64_t minor = parse_unsigned(take_until(rest, '.')).value_or(0);
  const String fact = cat("Linux ", printable(names.release));
  if (std::pair(major, minor) >= std::pair<uint64_t, uint64_t>(5, 10)) {
    return {"kernel", Grade::kGood, fact};
  }
  return {"kernel", Grade::kLimited, fact,
          "ckpt has been run only on Linux 5.10 and later; try a short job first."};
}

Finding examine_cpu() {
  const int level = cpu_level();
  return {"CPU", Grade::kGood,
          cat("x86-64-v", level, ", ", printable(capture_cpu(CpuLevel::kNative, nullptr).model)),
          level < 3 ? ""
                    : cat("A job that starts here needs these instructions wherever it resumes. On "
                          "a mixed cluster, start it with --cpu x86-64-v",
                          level - 1, '.')};
}

Finding examine_directory() {
  constexpr Text kTopic = "this directory";
  struct statfs space {};
  if (access(".", W_OK) != 0 || statfs(".", &space) != 0) {
    return {kTopic, Grade::kLimited, "not writable", "Send images elsewhere with --image."};
  }
  const uint64_t free_bytes = space.f_bavail * space.f_bsize;
  const String fact = cat(human_size(free_bytes), " free");
  if (space.f_type == TMPFS_MAGIC || space.f_type == RAMFS_MAGIC) {
    return {kTopic, Grade::kLimited, cat(fact, ", in memory"),
            "Images here are lost with the node. Send them to a shared disk with --image."};
  }
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    return {kTopic, Grade::kLimited, cat(fact, ", files limited to ", human_size(limit.rlim_cur)),
            "A larger image cannot be saved. See `ulimit -f`."};
  }
  if (free_bytes >= kGiB) return {kTopic, Grade::kGood, fact};
  return {kTopic, Grade::kLimited, fact, "A save needs room for the old image and the new one."};
}

bool is_on_path(Text program) {
  for (Text rest = find_variable(environ, "PATH").value_or(""); !rest.empty();) {
    if (access(cat(take_until(rest, ':'), '/', program).c_str(), X_OK) == 0) return true;
  }
  return false;
}

Finding examine_scheduler() {
  struct Scheduler {
    Text name, variable, command, advice;
  };
  constexpr Text kBySignal =
      "Have it send TERM or USR1 before the time limit, or use --stop-after.";
  constexpr std::array<Scheduler, 4> kSchedulers = {{
      {"Slurm", "SLURM_JOB_ID", "sbatch", "In the job script: exec ckpt run --requeue -- ./sim"},
      {"HTCondor", "_CONDOR_JOB_AD", "condor_submit",
       "In the submit file: checkpoint_exit_code = 85"},
      {"PBS or Grid Engine", "PBS_JOBID", "qsub", kBySignal},
      {"LSF", "LSB_JOBID", "bsub", kBySignal},
  }};
  for (const Scheduler& each : kSchedulers) {
    if (find_variable(environ, each.variable) || is_on_path(each.command)) {
      return {"scheduler", Grade::kGood, String(each.name), String(each.advice)};
    }
  }
  return {"scheduler", Grade::kGood, "none found"};
}

}  // namespace

Vector<Finding> examine_host() {
  Vector<Finding> findings = {examine_kernel()};
  for (const HostFeature& feature : kFeatures) {
    findings.push_back(
        in_child(feature.available)
            ? Finding{feature.topic, Grade::kGood, String(feature.with)}
            : Finding{feature.topic, Grade::kLimited, "not available", String(feature.without)});
  }
  findings.insert(findings.end(), {examine_cpu(), examine_directory(), examine_scheduler()});
  return findings;
}

}  // namespace cr
