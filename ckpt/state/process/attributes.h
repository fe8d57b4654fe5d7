// Saves and restores a process's attributes: its working directory, umask, resource limits and
// prctl() settings.
#pragma once

#include "ckpt/job/context.h"

namespace cr {

struct Attributes {
  String directory;
  bool directory_deleted = false;
  uint32_t umask = 0;
  Vector<Limit> limits;  // The stack limit, and the limits that the job has changed itself.
  bool dumpable = true;
  bool subreaper = false;
  bool no_new_privileges = false;
  bool huge_pages_disabled = false;
  uint32_t personality = 0;
  // The process has asked for robust or priority-inheritance mutexes, which store thread ids.
  bool has_mutexes_that_need_ids = false;
  String oom_score_adj;  // This and `coredump_filter` are empty unless the job has changed them.
  String coredump_filter;
  int huge_page_exceptions = 0;  // The flags argument of PR_SET_THP_DISABLE.

  template <class V>
  void fields(V& v) {
    v(1, "directory", directory);
    v(2, "directory_deleted", directory_deleted);
    v(3, "umask", umask);
    v(4, "limits", limits);
    v(5, "dumpable", dumpable);
    v(6, "subreaper", subreaper);
    v(7, "no_new_privileges", no_new_privileges);
    v(8, "huge_pages_disabled", huge_pages_disabled);
    v(9, "personality", personality);
    v(10, "has_mutexes_that_need_ids", has_mutexes_that_need_ids);
    v(11, "oom_score_adj", oom_score_adj);
    v(12, "coredump_filter", coredump_filter);
    v(13, "huge_page_exceptions", huge_page_exceptions);
  }
};

// `descriptor_limit` is the job's own soft limit, from before the checkpoint raised that limit.
Result<Attributes> capture_attributes(const Inheritance& inherited, uint64_t descriptor_limit);

// Enters the job's working directory. `directory` is attributes.directory after relocation.
Status restore_directory(const Attributes& attributes, const String& directory);
// Restores the attributes that belong to each thread. Threads that the caller starts inherit them.
void restore_per_thread_attributes(const Attributes& attributes);
// Restores the remaining attributes. Call it last, because a resource limit that the job has
// lowered could make the restart fail.
Status restore_attributes(const Attributes& attributes, const Inheritance& inherited);

}  // namespace cr
