// The audit of an address space: how each range is mapped, and a digest of each page.
#include <fcntl.h>

#include <algorithm>

#include "audit.h"

namespace checks {
namespace {

constexpr uint64_t kPage = 4096;
constexpr std::string_view kComparedFlags[] = {"dc", "wf", "dd", "hg", "nh",
                                               "sr", "rr", "lo", "mg"};

struct Area {
  AddressRange range;
  std::string mode;  // As "rw-p", followed by the flags that are compared.
  bool has_file;
  std::string name;
};

std::vector<Area> read_areas(int pid) {
  std::vector<Area> areas;
  const std::string text = read_text(proc(pid) + "/smaps");
  for (const std::string_view line : split(text, '\n')) {
    if (line.starts_with("VmFlags:")) {
      for (const std::string_view flag : kComparedFlags) {
        if (line.find(flag, line.find(':')) != std::string_view::npos) {
          areas.back().mode.append(" ").append(flag);
        }
      }
    } else if (line[0] < 'A' || line[0] > 'Z') {
      const std::vector<std::string_view> words = split(line, ' ');
      const uint64_t start = std::stoull(std::string(words[0]), nullptr, 16);
      const std::string end(words[0].substr(words[0].find('-') + 1));
      areas.push_back({{start, std::stoull(end, nullptr, 16)},
                       std::string(words[1]),
                       words[4] != "0",
                       std::string(words.size() > 5 ? words[5] : "")});
    }
  }
  return areas;
}

// Reading the other pages of anonymous memory would give zeros, and make the kernel map them.
std::vector<uint64_t> pages_with_content(int pagemap, AddressRange range, bool has_file) {
  constexpr uint64_t kPresentOrSwapped = uint64_t{3} << 62;
  std::vector<uint64_t> entries((range.end - range.start) / kPage, kPresentOrSwapped);
  const auto size = static_cast<ssize_t>(entries.size() * sizeof(uint64_t));
  const auto offset = static_cast<off_t>(range.start / kPage * sizeof(uint64_t));
  if (!has_file && pread(pagemap, entries.data(), size, offset) != size) entries.clear();
  std::vector<uint64_t> pages;
  for (size_t i = 0; i < entries.size(); i++) {
    if ((entries[i] & kPresentOrSwapped) != 0) pages.push_back(range.start + i * kPage);
  }
  return pages;
}

void audit_pages(int memory, const std::vector<uint64_t>& pages, const std::string& prefix,
                 Record& record) {
  static constexpr char kZeros[kPage] = {};
  for (const uint64_t address : pages) {
    char page[kPage];
    if (pread(memory, page, kPage, static_cast<off_t>(address)) != kPage) {
      record[prefix + hex(address)] = "unreadable";
    } else if (const std::string_view bytes(page, kPage);
               bytes != std::string_view(kZeros, kPage)) {
      record[prefix + hex(address)] = digest(bytes);
    }
  }
}

}  // namespace

std::vector<AddressRange> program_memory(int pid, AddressRange extra) {
  constexpr uint64_t kRoomForHeap = 64 << 20;
  const std::string program = link_target(proc(pid) + "/exe");
  std::vector<AddressRange> ranges{extra};
  bool follows_program = false;
  for (const Area& area : read_areas(pid)) {
    const bool is_static_data =
        follows_program && area.name.empty() && area.range.start == ranges.back().end;
    const bool is_libc_data =
        area.name.find("/libc.so") != std::string::npos && area.mode[1] == 'w';
    follows_program = area.name == program;
    if (follows_program || is_static_data || is_libc_data) ranges.push_back(area.range);
  }
  // The heap may not exist yet. Its start is field 47, and the name in field 2 has no space.
  const std::string stat = read_text(proc(pid) + "/stat");
  const uint64_t heap = std::stoull(std::string(split(stat, ' ').at(46)));
  ranges.push_back({heap, heap + kRoomForHeap});
  return ranges;
}

void audit_memory(int pid, const std::vector<AddressRange>& memory, const std::string& name,
                  Record& record) {
  const Descriptor pagemap(open((proc(pid) + "/pagemap").c_str(), O_RDONLY | O_CLOEXEC));
  const Descriptor bytes(open((proc(pid) + "/mem").c_str(), O_RDONLY | O_CLOEXEC));
  const std::vector<Area> areas = read_areas(pid);
  for (const AddressRange& watched : memory) {
    // Where the kernel divides a run of pages with one mode makes no difference to the job.
    std::vector<Area> runs;
    for (const Area& area : areas) {
      const AddressRange part{std::max(area.range.start, watched.start),
                              std::min(area.range.end, watched.end)};
      if (part.start >= part.end) continue;
      audit_pages(bytes.get(), pages_with_content(pagemap.get(), part, area.has_file),
                  name + ": page ", record);
      if (runs.empty() || runs.back().range.end != part.start || runs.back().mode != area.mode) {
        runs.push_back({part, area.mode});
      }
      runs.back().range.end = part.end;
    }
    for (const Area& run : runs) {
      record[name + ": mapping " + hex(run.range.start)] = hex(run.range.end) + " " + run.mode;
    }
  }
}

}  // namespace checks
