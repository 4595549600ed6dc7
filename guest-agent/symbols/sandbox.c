#include "symbols/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "base/file.h"
#include "base/scope.h"
#include "privileges/capability.h"

#if defined(__x86_64__)
#define OWN_ARCHITECTURE AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define OWN_ARCHITECTURE AUDIT_ARCH_AARCH64
#else
#error "the sandbox knows x86-64 and arm64 only"
#endif

#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define __SANITIZE_ADDRESS__ 1
#endif
#endif

enum {
    NOBODY = 65534,
    HEAP_MAX = 512 << 20,
};

static void limit_resources(void)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
#ifndef __SANITIZE_ADDRESS__ /* its shadow memory would count */
    rlim_t heap = MIN((rlim_t)HEAP_MAX, (rlim_t)get_phys_pages() * (rlim_t)getpagesize() / 4);
    setrlimit(RLIMIT_DATA, &(struct rlimit){heap, heap});
#endif
    /* If the guest runs out of memory, the kernel should end this process and no other. */
    AUTO_CLOSE int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    if (fd >= 0)
        file_write_all(fd, "1000", 4);
}

static int drop_privileges(struct error *error)
{
    /* If root may not change its uid, as in some containers, the seccomp filter still confines it. */
    if (geteuid() == 0 && setgroups(0, NULL) == 0 && setresgid(NOBODY, NOBODY, NOBODY) == 0 &&
        setresuid(NOBODY, NOBODY, NOBODY) < 0 && errno != EPERM && errno != EINVAL)
        return error_errno(error, errno, "cannot become nobody");
    if (capabilities_keep(0, error) < 0)
        return -1;
    /* A change of user clears the signal, so it is set last. */
    if (prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        return error_errno(error, errno, "prctl");
    return 0;
}

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define ALLOW(call)                                                                                          \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)

static int filter_system_calls(struct error *error)
{
    struct sock_filter rules[] = {
        LOAD(arch),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, OWN_ARCHITECTURE, 1, 0),
        BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
        LOAD(nr),
        ALLOW(recvmsg),
        ALLOW(read),
        ALLOW(pread64),
        ALLOW(lseek),
        ALLOW(write),
        ALLOW(close),
        ALLOW(brk),
        ALLOW(mmap),
        ALLOW(mremap),
        ALLOW(munmap),
        ALLOW(sysinfo),       /* qsort */
        ALLOW(sigaltstack),   /* the fortified longjmp */
        ALLOW(clock_gettime), /* the time limit on unwind data */
        ALLOW(rt_sigreturn),
        ALLOW(exit_group),
        /* pthread_once, in the libraries, wakes this process's other threads. */
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_futex, 0, 3),
        LOAD(args[1]),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, FUTEX_WAKE_PRIVATE, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM),
    };
    struct sock_fprog program = {.len = ARRAY_COUNT(rules), .filter = rules};
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) < 0)
        return error_errno(error, errno, "cannot install a seccomp filter");
    return 0;
}

int sandbox_enter(struct error *error)
{
    limit_resources();
    return drop_privileges(error) < 0 ? -1 : filter_system_calls(error);
}
