#include "privsep/privileges.h"

#include <errno.h>
#include <grp.h>
#include <unistd.h>

#include "base/log.h"
#include "privileges/capability.h"

enum {
    NOBODY = 65534, /* by number: a static program cannot ask the name service */
};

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
