#include "cli/analysis/segments.h"

#include <sys/mman.h>

#include <algorithm>
#include <set>

#include "cli/analysis/module.h"
#include "cli/analysis/x86_64/registers.h"

namespace cr {
namespace {

using SegmentKey = std::pair<Text, Text>;  // The kind and the name.

class Classifier {
 public:
  explicit Classifier(SavedMemory& memory)
      : process_(memory.process), modules_(read_modules(memory)) {
    for (const Thread& thread : process_.threads) {
      const auto registers = read_registers(memory, thread);
      const Mapping* mapping = registers ? memory.mapping_at(registers->stack_pointer()) : nullptr;
      // glibc puts a thread's TLS at the top of its stack. A stack without TLS there was allocated
      // by the program, and counts as part of the heap.
      const uint64_t tls = thread.registrations.thread_pointer;
      if (mapping != nullptr && mapping->range.contains(tls) &&
          mapping->range.end - tls <= 64 * kKiB) {
        stacks_.insert(mapping);
      }
    }
  }

  SegmentKey classify(const Mapping& mapping) const {
    const Backing backing = mapping.backing;
    if (backing == Backing::kVdso || backing == Backing::kVdsoData || backing == Backing::kMarker) {
      return {"system", ""};
    }
    if (mapping.name == "[heap]" || mapping.range.overlaps(process_.bounds.heap)) {
      return {"heap", ""};
    }
    if (mapping.shared) return {mapping.deleted ? "shared" : "file", mapping.name};
    // Find the module by the middle of the mapping, because the kernel merges a .bss with adjacent
    // anonymous memory.
    const uint64_t middle = mapping.range.start + mapping.range.size() / 2;
    if (const Module* module = module_at(modules_, middle)) {
      if (module->name != process_.program) return {"library", module->name};
      return {(mapping.protection & PROT_WRITE) != 0 ? "data" : "code", module->name};
    }
    if (backing != Backing::kAnonymous) return {"file", mapping.name};
    return {mapping.name == "[stack]" || stacks_.contains(&mapping) ? "stack" : "heap", ""};
  }

 private:
  const Process& process_;
  Vector<Module> modules_;
  std::set<const Mapping*> stacks_;
};

}  // namespace

Usage& Usage::operator+=(const Usage& other) {
  mapped += other.mapped;
  resident += other.resident;
  used += other.used;
  stored += other.stored;
  return *this;
}

Usage usage_of(const SavedJob& job, const Mapping& mapping) {
  const ContentInfo content = job.image.info(mapping.content);
  const uint64_t resident = std::min(mapping.resident, mapping.range.size());
  const bool has_no_file =
      mapping.backing == Backing::kAnonymous || (mapping.shared && mapping.deleted);
  const uint64_t used = std::max(content.data_bytes, has_no_file ? resident : 0);
  const bool only_reserved = mapping.protection == PROT_NONE && used == 0;
  return {only_reserved ? 0 : mapping.range.size(), resident, used, content.stored_bytes};
}

Usage total_usage(const SavedJob& job, const Process& process) {
  Usage total;
  for (const Mapping& mapping : process.mappings) total += usage_of(job, mapping);
  return total;
}

Result<Vector<Segment>> read_segments(const SavedJob& job, const Process& process) {
  SavedMemory memory(job, process);
  const Classifier classifier(memory);
  CR_TRY(memory.read_status());
  Vector<Segment> segments;
  std::map<SegmentKey, size_t> places;
  for (const Mapping& mapping : process.mappings) {
    const SegmentKey key = classifier.classify(mapping);
    const auto [place, is_new] = places.try_emplace(key, segments.size());
    if (is_new) segments.push_back({key.first, String(key.second)});
    segments[place->second].usage += usage_of(job, mapping);
    segments[place->second].mappings.push_back(&mapping);
  }
  const auto size = [](const Segment& each) {
    return std::max(each.usage.resident, each.usage.stored);
  };
  std::stable_sort(segments.begin(), segments.end(),
                   [&](const Segment& a, const Segment& b) { return size(a) > size(b); });
  return segments;
}

}  // namespace cr
