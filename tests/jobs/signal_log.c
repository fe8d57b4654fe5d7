/* Prints the number of each signal that it gets, and ends at SIGRTMAX. With an argument, it first
 * leaves its process group. */
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static void print_signal(int number) {
  const char line[] = {(char)('0' + number / 10), (char)('0' + number % 10), '\n'};
  if (write(STDOUT_FILENO, line, sizeof line) < 0 || number == SIGRTMAX) _exit(0);
}

int main(int argc, char** argv) {
  (void)argv;
  if (argc > 1) setpgid(0, 0);
  struct sigaction action = {.sa_handler = print_signal};
  sigfillset(&action.sa_mask);
  const int logged[] = {SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGRTMIN, SIGRTMAX};
  for (size_t i = 0; i < sizeof logged / sizeof *logged; i++) sigaction(logged[i], &action, NULL);
  mkdir("ready", 0777);
  for (;;) pause();
}
