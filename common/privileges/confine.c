#include "privileges/confine.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/futex.h>
#include <seccomp.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/scope.h"
#include "privileges/capability.h"

#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define __SANITIZE_ADDRESS__ 1
#endif
#endif

enum {
    NOBODY = 65534, /* by number: a static program cannot ask the name service */
};

/* qsort calls sysinfo, and the fortified longjmp calls sigaltstack. */
#define BASIC_CALLS "brk mmap mremap munmap madvise sysinfo sigaltstack clock_gettime rt_sigreturn exit_group"

static bool is_root(void)
{
    uid_t real, effective, saved;
    return getresuid(&real, &effective, &saved) == 0 && (real == 0 || effective == 0 || saved == 0);
}

/* Even without capabilities, root owns most files. */
static const char *become_nobody(void)
{
    bool has_groups = setgroups(0, NULL) < 0 && getgroups(0, NULL) > 0;
    has_groups |= setresgid(NOBODY, NOBODY, NOBODY) < 0;
    if (setresuid(NOBODY, NOBODY, NOBODY) == 0)
        return has_groups ? "groups" : NULL;
    return errno == EINVAL ? NULL : "user id"; /* EINVAL: a user namespace with no other user */
}

int confine_user(const char **kept, struct error *error)
{
    capabilities_bound(0); /* first: changing user loses the right to */
    *kept = is_root() ? become_nobody() : NULL;
    return capabilities_keep(0, error);
}

void confine_memory(size_t heap_size)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
#ifdef __SANITIZE_ADDRESS__
    (void)heap_size; /* the sanitizer's shadow memory would count */
#else
    setrlimit(RLIMIT_DATA, &(struct rlimit){heap_size, heap_size});
#endif
    /* If the machine runs out of memory, the kernel should end this process and no other. */
    AUTO_CLOSE int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    if (fd >= 0)
        file_write_all(fd, "1000", 4);
    prctl(PR_SET_DUMPABLE, 0);
}

static int allow(scmp_filter_ctx filter, const char *calls)
{
    AUTO_FREE char *names = memory_copy_string(calls);
    char *rest;
    int result = 0;
    for (const char *name = strtok_r(names, " ", &rest); name && result == 0;
         name = strtok_r(NULL, " ", &rest)) {
        int number = seccomp_syscall_resolve_name(name);
        result = number < 0 ? 0 : seccomp_rule_add(filter, SCMP_ACT_ALLOW, number, 0);
    }
    return result;
}

int confine_system_calls(const char *calls, struct error *error)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    if (!filter)
        return error_errno(error, ENOMEM, "cannot make a seccomp filter");
    /* pthread_once, in libraries, wakes the process's other threads. */
    int result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(futex), 1,
                                  SCMP_A1(SCMP_CMP_EQ, FUTEX_WAKE_PRIVATE, 0));
    /* glibc falls back to clone only after this error. */
    result = result ? result : seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0);
    result = result ? result : allow(filter, BASIC_CALLS);
    result = result ? result : allow(filter, calls);
    result = result ? result : seccomp_load(filter);
    seccomp_release(filter);
    return result ? error_errno(error, -result, "cannot install a seccomp filter") : 0;
}
