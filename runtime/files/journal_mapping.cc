#include "runtime/files/journal_mapping.h"

#include <elf.h>
#include <link.h>
#include <sys/auxv.h>

#include <cstdlib>
#include <cstring>

#include "ckpt/state/files/common/epoch_start.h"
#include "ckpt/sys/log.h"
#include "runtime/core/checkpoint_lock.h"
#include "runtime/core/environment.h"
#include "runtime/core/job.h"
#include "runtime/core/run_state.h"
#include "runtime/files/descriptor_cache.h"
#include "runtime/files/journal_scope.h"
#include "runtime/files/stdio_hooks.h"

namespace cr {

using namespace journal;

namespace {

Range memory;
// "NAME=DIRECTORY": the environment entry that names the current epoch.
constinit StackText<PATH_MAX + 32> variable;
// The program's name, if it changes files by system calls that no wrapper sees.
constinit StackText<64> unobserved_program;
// "TMPDIR=LINK": the environment entry that names ckpt's link to a linked program's $TMPDIR.
constinit StackText<64> temporary_variable;

Text epoch_directory() {
  return variable.text().substr(std::min(variable.text().size(), kJournalVariable.size() + 1));
}

void switch_to_log(Range mapped, Text directory) {
  forget_all_descriptors();
  journal_tag = 0;
  if (mapped.empty()) return;
  memory = mapped;
  variable.shorten(0).add(kJournalVariable).add("=").add(directory);
  journal_tag = Log(memory.start, {}).tag();
  if (!unobserved_program.text().empty()) note_unobserved_program(unobserved_program.c_str());
}

const char* program_name() { return pointer_to<char>(getauxval(AT_EXECFN)); }

// Maps the log of the epoch in `directory`. If the job's descriptor table may be full, a thread
// with its own table opens the log.
void map_epoch(const String& directory, bool has_free_descriptor) {
  Range mapped;
  const auto map = [&] { mapped = map_log(open_in_epoch(directory, kLogName, O_RDWR), memory); };
  has_free_descriptor ? map() : run_with_empty_descriptor_table(map);
  switch_to_log(mapped, directory);
  // If the directory is missing, the job has ended and left this program running, or the restart
  // has already warned.
  if (mapped.empty() && status_of(directory).ok()) {
    log_warning(quote(program_name()), " cannot map the journal ", quote(directory),
                ", so its changes to files stay after a crash; raise ulimit -v");
  }
}

// Detects a Go program by its ELF note. Go makes its own system calls, even when linked with libc.
int find_go_note(dl_phdr_info* program, size_t /*size*/, void* found) {
  for (const Elf64_Phdr& segment : std::span(program->dlpi_phdr, program->dlpi_phnum)) {
    const uint64_t start = program->dlpi_addr + segment.p_vaddr;
    for (uint64_t at = 0;
         segment.p_type == PT_NOTE && at + sizeof(Elf64_Nhdr) + 4 <= segment.p_memsz;) {
      const auto& note = *pointer_to<Elf64_Nhdr>(start + at);
      if (std::memcmp(&note + 1, "Go\0", 4) == 0) *static_cast<bool*>(found) = true;
      const uint64_t unit = std::max<uint64_t>(segment.p_align, 4);
      at += round_up(round_up(sizeof note + note.n_namesz, unit) + note.n_descsz, unit);
    }
  }
  return 1;  // Stop after the first object, which is the program itself.
}

void remove_links_at_exit() {
  if (own_pid() != job.membership.leader || job.membership.supervisor != 0) return;
  const SignalsBlocked blocked;
  if (try_lock_checkpoints()) remove_directory_links(load_run_state().value_or({}).context);
}

}  // namespace

Log current_log() { return journal_tag != 0 ? Log(memory.start, epoch_directory()) : Log(); }

Range journal_memory() { return memory; }

bool is_go_program() {
  bool is_go = false;
  dl_iterate_phdr(find_go_note, &is_go);
  return is_go;
}

void hook_program_writes() {
  if (!hook_stdio() || is_go_program()) unobserved_program.add(base_name(program_name()));
}

void join_journal(char** environment) {
  char** entry = find_entry(environment, kJournalVariable);
  if (entry == nullptr) return;
  const String directory = *entry + kJournalVariable.size() + 1;
  remove_entry(entry);
  map_epoch(directory, true);
  if (journal_tag == 0) return;
  const Text own = find_variable(environment, "TMPDIR").value_or("");
  const auto is_own = [&](Text directory_of_job) { return own == directory_of_job; };
  if (own.starts_with('/') && !current_log().has_setting(NoteKind::kTemporaryDirectory, is_own))
    current_log().add_note(NoteKind::kProgramTemporaryDirectory, own);
}

void start_journal_in_memory(JobContext& context, char** environment) {
  hook_program_writes();
  if (char** stale = find_entry(environment, kJournalVariable)) remove_entry(stale);
  if (context.settings.no_journal) return;
  if (const std::optional<String> link = choose_temporary_directory(context, environment)) {
    *find_entry(environment, "TMPDIR") =
        const_cast<char*>(temporary_variable.add("TMPDIR=").add(*link).c_str());
  }
  std::atexit(remove_links_at_exit);
  switch_to_log(create_epoch(describe_epoch(context, {}, {})).value_or({}).release(), "");
}

void switch_to_next_epoch() {
  const Log log = current_log();
  if (!log.valid() || (log.header().flags & kHasSuccessor) == 0) return;
  map_epoch(String(log.header().successor), false);
}

void resume_journal(const JobContext& context) {
  switch_to_log({}, {});
  if (!context.journal.empty()) map_epoch(context.journal, false);
}

const char* journal_variable_entry() {
  return journal_tag != 0 && !epoch_directory().empty() ? variable.c_str() : nullptr;
}

void note_unobserved_program(const char* name) {
  // Python and ldd run these static programs to look libraries up, which changes no file.
  const Text program = base_name(name);
  if (journal_tag == 0 || program.starts_with("ldconfig") || program.starts_with("ld-linux"))
    return;
  const JournalScope scope;
  const Offset end = scope.log.end();
  scope.log.add_note(NoteKind::kUnobservedProgram, program);
  if (scope.log.end() != end) scope.log.sync();
}

}  // namespace cr
