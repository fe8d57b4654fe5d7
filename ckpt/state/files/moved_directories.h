// The job's starting directory and its $TMPDIR may have other names after a restart, while the job
// still holds the old ones in its memory. Symbolic links, which last as long as the run, make the
// old names work.
#pragma once

#include "ckpt/job/context.h"

namespace cr {

// Ends the target of each link that ckpt makes, so that it never removes one of the user's.
inline constexpr Text kLinkTargetSuffix = "/./";
// The link for $TMPDIR has the job's id between these.
inline constexpr Text kTemporaryLinkPrefix = "/tmp/ckpt-";
inline constexpr Text kTemporaryLinkSuffix = ".tmpdir";

// Maps the paths of one run to those of another.
struct Relocation {
  String old_directory, new_directory;
  String old_temporary, new_temporary;

  String operator()(Text path) const;
};

// At a first start. If a later node may not let the user make $TMPDIR's name again, this links a
// name that the user can make to it. It returns the value that the job is then to see as $TMPDIR.
std::optional<String> choose_temporary_directory(JobContext& context, Environment environment);

// At a restart, once `context` has its directory. Changes nothing on disk.
void follow_moved_directories(JobContext& context, const JobContext& saved, Text image_path,
                              Environment environment);

// Makes the links, and warns of each old name that stays wrong.
void link_moved_directories(const JobContext& context);
// Systems that clean /tmp by age would remove the link of a job that runs for weeks.
void renew_temporary_link(const JobContext& context);
void remove_directory_links(const JobContext& context);

}  // namespace cr
