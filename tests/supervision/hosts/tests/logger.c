// A shared library that opens its log as it loads, without O_CLOEXEC, and writes to it at exit.

#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int log_file;

__attribute__((constructor)) static void open_log(void) {
    log_file = open(getenv("LOG"), O_WRONLY | O_CREAT | O_APPEND, 0600);
}

// A worker skips exit handlers, so this replaces the function that it calls instead.
void _exit(int status) {
    write(log_file, "logged", 6);
    for (;;) syscall(SYS_exit_group, status);
}
