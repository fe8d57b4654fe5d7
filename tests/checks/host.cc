#include "host.h"

#include <dirent.h>
#include <fcntl.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <ctime>

namespace checks {

std::string read_text(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  char buffer[16384];
  for (ssize_t got = 0; (got = read(file.get(), buffer, sizeof buffer)) > 0;) {
    text.append(buffer, got);
  }
  return text;
}

std::string link_target(const std::string& path) {
  char target[PATH_MAX];
  const ssize_t size = readlink(path.c_str(), target, sizeof target);
  return {target, static_cast<size_t>(std::max<ssize_t>(size, 0))};
}

std::vector<int> numbers_in(const std::string& directory) {
  std::vector<int> numbers;
  DIR* entries = opendir(directory.c_str());
  if (entries == nullptr) return numbers;
  while (const dirent* entry = readdir(entries)) {
    if (entry->d_name[0] != '.') numbers.push_back(std::stoi(entry->d_name));
  }
  closedir(entries);
  return numbers;
}

std::string proc(int pid) { return "/proc/" + std::to_string(pid); }

std::vector<int> children_of(int pid) {
  std::vector<int> children;
  for (const int tid : numbers_in(proc(pid) + "/task")) {
    const std::string list = read_text(proc(pid) + "/task/" + std::to_string(tid) + "/children");
    for (const std::string_view word : split(list, ' ')) {
      children.push_back(std::stoi(std::string(word)));
    }
  }
  return children;
}

std::vector<int> descendants_of(int pid) {
  std::vector<int> all = children_of(pid);
  for (size_t i = 0; i < all.size(); i++) {
    for (const int child : children_of(all[i])) all.push_back(child);
  }
  return all;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    const size_t end = std::min(text.find(separator), text.size());
    if (end > 0) parts.push_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

std::string field(std::string_view text, std::string_view key) {
  for (size_t at = 0; (at = text.find(key, at)) != std::string_view::npos; at++) {
    if ((at != 0 && text[at - 1] != '\n') || text.substr(at + key.size(), 1) != ":") continue;
    const size_t start = std::min(text.find_first_not_of(" \t", at + key.size() + 1), text.size());
    return std::string(text.substr(start, text.find('\n', start) - start));
  }
  return {};
}

std::string hex(uint64_t number) {
  char digits[16];
  return {digits, std::to_chars(digits, digits + sizeof digits, number, 16).ptr};
}

std::string digest(std::string_view bytes) { return hex(std::hash<std::string_view>()(bytes)); }

void wait_until(const std::function<bool()>& condition, const std::string& what) {
  constexpr time_t kPatience = 30;
  const time_t start = time(nullptr);
  for (unsigned pause = 100; !condition(); pause = std::min(pause + pause / 4, 20000U)) {
    if (time(nullptr) - start > kPatience) throw Finding("timed out waiting for " + what);
    usleep(pause);
  }
}

}  // namespace checks
