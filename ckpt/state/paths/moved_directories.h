// Keeps old paths working when the job's starting directory or its $TMPDIR has another name after a
// restart. The job still holds the old names in its memory, so ckpt makes symbolic links from the
// old names to the new ones for as long as the job runs.
#pragma once

#include "ckpt/job/context.h"

namespace cr {

// The target of every link that ckpt makes ends with this, so that ckpt can recognise its own links
// and never removes a user's link.
inline constexpr Text kLinkTargetSuffix = "/./";
// The path of the link to $TMPDIR is this prefix, the job's id and this suffix.
inline constexpr Text kTemporaryLinkPrefix = "/tmp/ckpt-";
inline constexpr Text kTemporaryLinkSuffix = ".tmpdir";

// Maps the paths of one run to those of another.
struct Relocation {
  String old_directory, new_directory;
  String old_temporary, new_temporary;

  String operator()(Text path) const;
};

// Runs at a first start. If the user might be unable to recreate $TMPDIR's path on another node,
// this makes a link to it in /tmp and returns the link, which the job must get as its $TMPDIR.
std::optional<String> choose_temporary_directory(JobContext& context, Environment environment);

// Runs at a restart, after `context.directory` is set. Records in `context` which directories have
// moved. Changes nothing on disk.
void follow_moved_directories(JobContext& context, const JobContext& saved, Text image_path,
                              Environment environment);

// Makes the links, and warns about each old path that cannot be made to work.
void link_moved_directories(const JobContext& context);
// Updates the time of the $TMPDIR link. Systems that clean /tmp by age would otherwise remove the
// link of a job that runs for weeks.
void renew_temporary_link(const JobContext& context);
void remove_directory_links(const JobContext& context);

}  // namespace cr
