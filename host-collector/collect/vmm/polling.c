#include "collect/vmm/polling.h"

#include <fcntl.h>

#include "base/backoff.h"
#include "base/scope.h"

/* Polling is a part of the run time, so a VM that has hardly run is not worth reading. */
#define LEAST_RUN_NS (20 * NS_PER_MS)

/* The file does not stay open, since that would keep an ended VM alive. */
static uint64_t read_statistic(int folder, const char *name)
{
    char text[32] = "";
    AUTO_CLOSE int fd = openat(folder, name, O_RDONLY | O_CLOEXEC);
    return fd >= 0 && read(fd, text, sizeof text - 1) > 0 ? strtoull(text, NULL, 10) : UNMEASURED;
}

static void sample(struct polling *polling)
{
    uint64_t success_ns = read_statistic(polling->folder, "halt_poll_success_ns");
    uint64_t fail_ns =
        success_ns == UNMEASURED ? UNMEASURED : read_statistic(polling->folder, "halt_poll_fail_ns");
    if (fail_ns != UNMEASURED)
        polling->last_ns = success_ns + fail_ns;
    else if (!errno_is_transient(errno))
        polling_deinit(polling); /* the kernel is locked down, or the VM has ended */
    polling->first_ns = MIN(polling->first_ns, polling->last_ns);
}

void polling_init(struct polling *polling, int folder)
{
    *polling = (struct polling){.folder = folder, .first_ns = UNMEASURED, .last_ns = UNMEASURED};
}

void polling_deinit(struct polling *polling)
{
    scope_close(&polling->folder);
    polling->folder = -1;
}

void polling_read(struct polling *polling, bool is_last, struct host_reading *reading)
{
    reading->halt_poll_ns = UNMEASURED;
    if (reading->vcpu_run_ns == UNMEASURED)
        return;
    if (polling->folder >= 0 && (polling->first_ns == UNMEASURED || is_last ||
                                 reading->vcpu_run_ns >= polling->read_at_run_ns + LEAST_RUN_NS)) {
        polling->read_at_run_ns = reading->vcpu_run_ns;
        sample(polling);
    }
    reading->halt_poll_ns = quantity_rise(polling->first_ns, polling->last_ns);
}
