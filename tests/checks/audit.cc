#include "audit.h"

#include <sys/resource.h>

#include <algorithm>

namespace checks {
namespace {

constexpr const char* kStatusFields[] = {"Umask",   "SigPnd",      "ShdPnd",           "SigBlk",
                                         "SigIgn",  "SigCgt",      "Seccomp",          "NoNewPrivs",
                                         "Threads", "THP_enabled", "Cpus_allowed_list"};

// The last is the id that the job itself sees.
std::string inner_id(const std::string& status, const char* key) {
  const std::string ids = field(status, key);
  return ids.substr(ids.rfind('\t') + 1);
}

void audit_thread(const std::string& folder, bool has_fixed_id, Record& record) {
  const std::string status = read_text(folder + "/status");
  const std::string name = field(status, "Name") + ": ";
  for (const char* key : kStatusFields) record[name + key] = field(status, key);
  if (has_fixed_id) record[name + "id"] = inner_id(status, "NSpid");
  // Taking the job's answer from its socket also wakes the thread that reads that socket. While the
  // wake-up is on its way to another CPU the thread still looks idle, so it may run just now.
  std::string call;
  wait_until([&] { return !(call = read_text(folder + "/syscall")).starts_with("running"); },
             name + "the thread to be idle");
  // The number of the call, six arguments, the stack pointer and the program counter.
  const std::vector<std::string_view> words = split(call, ' ');
  if (words.size() == 9) record[name + "position"] = std::string(words[7]).append(words[8]);
}

std::string name_of(const std::map<std::string, int>& processes, const std::string& pid) {
  const auto found = std::ranges::find_if(
      processes, [&](const auto& process) { return std::to_string(process.second) == pid; });
  return found == processes.end() ? "outside" : found->first;
}

void audit_process(const std::string& name, int pid, const std::map<std::string, int>& processes,
                   Record& record) {
  const std::string status = read_text(proc(pid) + "/status");
  for (const char* key : {"PPid", "NSpgid", "NSsid"}) {
    const std::string ids = field(status, key);
    record[name + ": " + key] = name_of(processes, ids.substr(0, ids.find('\t')));
  }
  for (const char* file :
       {"limits", "oom_score_adj", "personality", "cmdline", "coredump_filter"}) {
    record[name + ": " + file] = read_text(proc(pid) + "/" + file);
  }
  record[name + ": cwd"] = link_target(proc(pid) + "/cwd");
  record[name + ": nice"] = std::to_string(getpriority(PRIO_PROCESS, pid));
  // A job of one thread gets a new id.
  const std::vector<int> threads = numbers_in(proc(pid) + "/task");
  for (const int tid : threads) {
    audit_thread(proc(pid) + "/task/" + std::to_string(tid),
                 processes.size() > 1 || threads.size() > 1, record);
  }
}

}  // namespace

Record audit(const std::vector<int>& processes, const std::vector<AddressRange>& memory) {
  std::map<std::string, int> named;
  for (const int pid : processes) named[field(read_text(proc(pid) + "/status"), "Name")] = pid;
  Record record{{"processes", std::to_string(processes.size())}};
  for (const auto& [name, pid] : named) {
    audit_process(name, pid, named, record);
    audit_memory(pid, memory, name, record);
  }
  audit_descriptors(named, record);
  return record;
}

std::string differences(const Record& before, const Record& after) {
  constexpr int kMostLines = 12;
  if (before == after) return {};
  const auto value = [](const Record& record, const std::string& key) {
    const auto found = record.find(key);
    return found == record.end() ? "nothing" : "'" + found->second + "'";
  };
  Record both = before;
  both.insert(after.begin(), after.end());
  std::string lines;
  int count = 0;
  for (const auto& entry : both) {
    const std::string was = value(before, entry.first);
    const std::string is = value(after, entry.first);
    if (was == is || count++ >= kMostLines) continue;
    lines.append("  ").append(entry.first).append(" was ").append(was).append(" and is ");
    lines.append(is).append("\n");
  }
  return lines;
}

}  // namespace checks
