/* Prints its arguments, and calls nothing of ckpt's. */
#include <stdio.h>

int main(int argc, char** argv, char** environment) {
  for (int i = 1; i < argc; i++) puts(argv[i]);
  return argv[argc] == NULL && environment == argv + argc + 1 ? 0 : 1;
}
