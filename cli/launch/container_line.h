// Takes apart a command line of Apptainer or Singularity, so that ckpt can put itself between the
// container and the program. From outside, the runtime cannot enter the container's processes.
#pragma once

#include "ckpt/base/result.h"

namespace cr {

struct ContainerLine {
  Vector<String> launcher;  // Such as: apptainer --silent exec
  Vector<String> options;
  String image;
  Vector<String> program;        // What runs in the container, with its arguments.
  size_t words_after_image = 0;  // In the line as it was given.
};

// Whether the command is a launcher's, or names an image file as its program.
bool starts_container(const Vector<String>& command);

// Refuses a form in which the job could not be saved, and gives the line that works.
Result<ContainerLine> parse_container_line(Vector<String> command);

// Removes the slash that a shell's completion puts after a sandbox directory, which would otherwise
// make the line another job's.
Status trim_image_name(Vector<String>& command);

}  // namespace cr
