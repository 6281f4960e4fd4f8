// Turns Arm NN's exceptions, and its crashes on bad files, into failures.

#pragma once

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <memory>
#include <stdexcept>
#include <system_error>

// A fixed buffer, because the exception may be that memory ran out.
static char last_error[2048];

template <typename Work> static bool attempt(Work work) noexcept {
    try {
        work();
        return true;
    } catch (const std::exception & error) {
        std::snprintf(last_error, sizeof last_error, "%s", error.what());
    } catch (...) {
        std::snprintf(last_error, sizeof last_error, "an unknown C++ exception");
    }
    return false;
}

constexpr unsigned REHEARSAL_SECONDS = 600;

// For a part of a rehearsal that may rightly take any time.
static void lift_time_limit() {
    alarm(0);
}

// Lets go of the parent's sockets, locks and pipes, and dies with it.
static void detach_from(pid_t parent) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) {
        _exit(1);
    }
#ifdef SYS_close_range
    if (syscall(SYS_close_range, 0, ~0U, 0) == 0) {
        return;
    }
#endif
    for (long descriptor = sysconf(_SC_OPEN_MAX); descriptor-- > 0;) {
        close(descriptor);
    }
}

// Runs `work` in a forked copy of the process, and throws if it threw, crashed or hung there.
// The parsers index with whatever a file says, and their assertions abort.
// A failure that is not the file's has a message that starts with "system: ".
template <typename Work> static void rehearse(Work work) {
    // Shared memory, not the exit status, which is lost where the program reaps its own children.
    struct Verdict {
        bool passed;
        char error[sizeof last_error];
    };
    void * page = mmap(nullptr, sizeof(Verdict), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) {
        throw std::system_error(errno, std::generic_category(), "system: cannot map memory");
    }
    auto unmap = [](Verdict * mapped) { munmap(mapped, sizeof(Verdict)); };
    std::unique_ptr<Verdict, decltype(unmap)> verdict(static_cast<Verdict *>(page), unmap);

    // The child must not run the program's signal handlers.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    const pid_t parent = getpid(), child = fork();
    const int fork_error = errno;
    if (child != 0) {
        pthread_sigmask(SIG_SETMASK, &before, nullptr);
    }
    if (child < 0) {
        throw std::system_error(fork_error, std::generic_category(), "system: cannot fork to check the file");
    }
    if (child == 0) {
        detach_from(parent);
        // No core dump, no message, and none of the program's own crash handlers.
        sigset_t fatal;
        sigemptyset(&fatal);
        for (int number : {SIGABRT, SIGALRM, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP}) {
            std::signal(number, [](int) { _exit(1); });
            sigaddset(&fatal, number);
        }
        sigprocmask(SIG_UNBLOCK, &fatal, nullptr);
        alarm(REHEARSAL_SECONDS);
        verdict->passed = attempt(work);
        std::snprintf(verdict->error, sizeof verdict->error, "%s", last_error);
        _exit(0);
    }
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) {
        throw std::system_error(ENOMEM, std::generic_category(), "system: the check of the file was killed");
    }
    if (!verdict->passed) {
        throw std::runtime_error(*verdict->error ? verdict->error
                                                 : "Arm NN crashes or hangs on it: it is damaged, "
                                                   "or holds something that this version mishandles");
    }
}
