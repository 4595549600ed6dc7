#include "symbols/sandbox.h"

#include <errno.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "privileges/confine.h"

int sandbox_enter(size_t heap_size, struct error *error)
{
    confine_memory(heap_size);
    /* If root may not change its uid, as in some containers, the seccomp filter still confines it. */
    const char *kept;
    if (confine_user(&kept, error) < 0)
        return -1;
    /* A change of user resets both, so they are set after it. */
    if (prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        return error_errno(error, errno, "prctl");
    return confine_system_calls("recvmsg read pread64 lseek write close", error);
}
