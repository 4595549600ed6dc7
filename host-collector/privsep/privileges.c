#include "privsep/privileges.h"

#include <errno.h>
#include <grp.h>
#include <unistd.h>

#include "base/log.h"
#include "privileges/capability.h"

enum {
    NOBODY = 65534, /* by number: a static program cannot ask the name service */
};

uint64_t rights_needed(const struct broker_plan *plan)
{
    uint64_t needed = 0;
    /* Other users' files and sockets. */
    if (plan->discover || plan->addresses.count || plan->files.count || plan->services.count)
        needed |= CAPABILITY(CAP_DAC_READ_SEARCH) | CAPABILITY(CAP_DAC_OVERRIDE);
    /* Other users' descriptors, and the low source port that an agent asks for. */
    if (plan->discover)
        needed |= CAPABILITY(CAP_SYS_PTRACE) | CAPABILITY(CAP_NET_BIND_SERVICE);
    /* Replacing another user's file in a sticky directory. */
    if (plan->files.count)
        needed |= CAPABILITY(CAP_FOWNER);
    /* Debian's perf_event_paranoid takes only CAP_SYS_ADMIN; before Linux 5.11 BPF maps are locked memory. */
    if (plan->services.count)
        needed |= CAPABILITY(CAP_SYS_ADMIN) | CAPABILITY(CAP_PERFMON) | CAPABILITY(CAP_BPF) |
                  CAPABILITY(CAP_SYS_PTRACE) | CAPABILITY(CAP_IPC_LOCK) | CAPABILITY(CAP_SYS_RESOURCE) |
                  CAPABILITY(CAP_SYSLOG);
    if (plan->command)
        needed |= CAPABILITY(CAP_KILL);
    return needed;
}

static bool is_root(void)
{
    uid_t real, effective, saved;
    return getresuid(&real, &effective, &saved) == 0 && (real == 0 || effective == 0 || saved == 0);
}

/* Even without capabilities, root owns most files. */
static void become_nobody(void)
{
    bool groups_left = setgroups(0, NULL) < 0 && getgroups(0, NULL) > 0;
    groups_left |= setresgid(NOBODY, NOBODY, NOBODY) < 0;
    int failure = setresuid(NOBODY, NOBODY, NOBODY) < 0 ? errno : 0;
    if (failure == EINVAL)
        return; /* a user namespace with no other user */
    if (failure || groups_left)
        log_message("cannot become the user nobody without CAP_SETUID and CAP_SETGID; "
                    "going on with no capabilities, but with root's %s",
                    failure ? "user id" : "groups");
}

int privileges_drop(struct error *error)
{
    capabilities_bound(0); /* first: changing user loses the right to */
    if (is_root())
        become_nobody();
    return capabilities_keep(0, error);
}
