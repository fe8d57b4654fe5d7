#include "ckpt/proc/maps.h"

#include <sys/mman.h>

#include <algorithm>

#include "ckpt/sys/file.h"

namespace cr {
namespace {

// A detail line of smaps, such as "Rss:", starts with a capital letter. The first line of a mapping
// starts with an address in lower case.
bool is_detail(Text line) { return !line.empty() && line[0] >= 'A' && line[0] <= 'Z'; }

bool counts_resident_pages(Text line) {
  return line.starts_with("Rss:") || line.starts_with("Private_Hugetlb:") ||
         line.starts_with("Shared_Hugetlb:");
}

bool is_used_detail(Text line) {
  return counts_resident_pages(line) || line.starts_with("Anonymous:") ||
         line.starts_with("Swap:") || line.starts_with("Shared_") ||
         line.starts_with("ProtectionKey:") || line.starts_with("VmFlags:");
}

// The same as makedev(), which would be a call into libc.
uint64_t device_number(uint64_t major, uint64_t minor) {
  return (major & 0xfffff000) << 32 | (major & 0xfff) << 8 | (minor & 0xffffff00) << 12 |
         (minor & 0xff);
}

std::optional<MapsEntry> parse_heading(Text line) {
  const auto start = parse_unsigned(take_until(line, '-'), 16);
  const auto end = parse_unsigned(take_word(line), 16);
  const Text access = take_word(line);
  const auto offset = parse_unsigned(take_word(line), 16);
  const auto major = parse_unsigned(take_until(line, ':'), 16);
  const auto minor = parse_unsigned(take_word(line), 16);
  const auto inode = parse_unsigned(take_word(line));
  if (!start || !end || *end <= *start || access.size() != 4 || !offset || !major || !minor ||
      !inode) {
    return std::nullopt;
  }
  while (line.starts_with(' ')) line.remove_prefix(1);
  MapsEntry entry{.range = {*start, *end},
                  .shared = access[3] == 's',
                  .offset = *offset,
                  .device = device_number(*major, *minor),
                  .inode = *inode,
                  .name = line};
  if (access[0] == 'r') entry.protection |= PROT_READ;
  if (access[1] == 'w') entry.protection |= PROT_WRITE;
  if (access[2] == 'x') entry.protection |= PROT_EXEC;
  return entry;
}

void parse_detail(Text line, MapsEntry& entry) {
  const bool is_resident = counts_resident_pages(line);
  const Text key = take_until(line, ':');
  if (key == "VmFlags") entry.vm_flags = line;
  const uint64_t number = parse_unsigned(take_word(line)).value_or(0);
  if (is_resident) entry.resident += number * kKiB;
  if (key == "Anonymous") entry.anonymous = number * kKiB;
  if (key == "Shared_Clean" || key == "Shared_Dirty") entry.shared_pages += number * kKiB;
  if (key == "Swap") entry.swapped = number * kKiB;
  if (key == "ProtectionKey") entry.protection_key = number;
}

// Appends a line of smaps. A count loses its padding and its unit, and is left out if it is zero.
void append_used_part(String& kept, Text line) {
  if (!is_detail(line) || line.starts_with("VmFlags:")) return kept.append(line).push_back('\n');
  if (!is_used_detail(line)) return;
  const Text key = take_until(line, ':');
  const Text count = take_word(line);
  if (count != "0") kept.append(key).append(":").append(count).push_back('\n');
}

}  // namespace

bool MapsEntry::has_flag(Text two_letters) const {
  // Flags are separated by spaces, so two letters in a row belong to one flag.
  return vm_flags.find(two_letters) != Text::npos;
}

Status for_each_maps_entry(Text text, FunctionRef<Status(const MapsEntry&)> visit) {
  while (!text.empty()) {
    const Text line = take_until(text, '\n');
    std::optional<MapsEntry> entry = parse_heading(line);
    if (!entry) return failure("cannot understand this line of the memory map: ", quote(line));
    while (is_detail(text)) parse_detail(take_until(text, '\n'), *entry);
    CR_TRY(visit(*entry));
  }
  return {};
}

Result<Vector<MapsEntry>> parse_maps(Text text) {
  Vector<MapsEntry> entries;
  CR_TRY(for_each_maps_entry(text, [&](const MapsEntry& entry) {
    entries.push_back(entry);
    return Status();
  }));
  return entries;
}

size_t count_mappings(const String& path) {
  const Fd file = open_file(path, O_RDONLY).value_or({});
  char text[kPageSize];
  size_t lines = 0;
  for (long got = 0; (got = sys_retry(SYS_read, file.get(), text, sizeof text)) > 0;)
    lines += std::count(text, text + got, '\n');
  return lines;
}

Result<String> read_maps(const String& path) {
  CR_ASSIGN(const Fd file, open_file(path, O_RDONLY));
  String kept;
  String buffer(2 * kPageSize - 1, '\0');
  for (size_t filled = 0;;) {
    const long got =
        sys_retry(SYS_read, file.get(), buffer.data() + filled, buffer.size() - filled);
    if (got < 0) return system_failure(got, "cannot read ", quote(path));
    if (got == 0) return kept;
    Text rest(buffer.data(), filled + got);
    while (rest.find('\n') != Text::npos) append_used_part(kept, take_until(rest, '\n'));
    filled = rest.size();
    std::char_traits<char>::move(buffer.data(), rest.data(), filled);
    if (filled == buffer.size()) buffer.resize(2 * filled);
  }
}

}  // namespace cr
