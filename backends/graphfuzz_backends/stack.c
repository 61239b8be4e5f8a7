/* Prints the native stack of a thread that is about to die. See native.py. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { DEEPEST = 64, OWN_FRAMES = 2 /* this handler, and the kernel's way back from it */ };

static const int fatal[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP};
static struct sigaction earlier[NSIG];
static char spare_stack[1 << 18], line[8192];
static const char *mark;

static void print_frame(char *address) {
    Dl_info info;
    struct link_map *library;
    int length;
    if (dladdr1(address, &info, (void **)&library, RTLD_DL_LINKMAP))
        length = snprintf(line, sizeof line, "%s%#lx %.4000s %.4000s\n", mark, (size_t)address - library->l_addr,
                          info.dli_sname ? info.dli_sname : "-", info.dli_fname);
    else
        length = snprintf(line, sizeof line, "%s0 - \n", mark);
    (void)!write(STDERR_FILENO, line, length);
}

static void on_leaving(int status, void *unused) {
    void *frames[DEEPEST];
    int count = status ? backtrace(frames, DEEPEST) : 0;
    for (int i = 1; i < count; i++) print_frame((char *)frames[i] - 1);
}

static void on_fatal(int number) {
    void *frames[DEEPEST];
    sigaction(number, &earlier[number], NULL);
    int count = backtrace(frames, DEEPEST);
    (void)!write(STDERR_FILENO, "\n", 1);
    for (int i = OWN_FRAMES; i < count; i++)
        print_frame((char *)frames[i] - (i > OWN_FRAMES)); /* a return address lies behind its call */
    raise(number);
}

void print_stack_on_death(const char *line_start) {
    void *frame;
    mark = line_start;
    backtrace(&frame, 1); /* the first call loads the unwinder, which a handler must not do */
    sigaltstack(&(stack_t){.ss_sp = spare_stack, .ss_size = sizeof spare_stack}, NULL);
#ifdef __GLIBC__
    on_exit(on_leaving, NULL);
#endif
    struct sigaction action = {.sa_handler = on_fatal, .sa_flags = SA_ONSTACK};
    for (size_t i = 0; i < sizeof fatal / sizeof *fatal; i++) sigaction(fatal[i], &action, &earlier[fatal[i]]);
}
