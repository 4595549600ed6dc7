#include "base/pressure.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"

/* The kernel weighs CPUs in whole ticks, so it can overlook one that is nearly idle. */
enum {
    SLACK_DIVISOR = 50
};

/* The file has each CPU's stalled time weighted by its busy time, and a CPU is busy whenever it is stalled.
 */
uint64_t pressure_bound(uint64_t stalled_ns, uint64_t span_ns, long cpus)
{
    return (uint64_t)sqrt((double)stalled_ns * (double)span_ns * (double)cpus) + span_ns / SLACK_DIVISOR;
}

bool pressure_may_count_sleep_as_waiting(void)
{
    static int answer = -1;
    struct utsname system;
    if (answer < 0)
        answer = uname(&system) == 0 && strverscmp(system.release, "6.12") >= 0;
    return answer;
}

uint64_t pressure_longest_wait(struct pressure_meter *meter)
{
    char line[128];
    const char *total =
        pressure_may_count_sleep_as_waiting() && file_read_line(line, sizeof line, "/proc/pressure/cpu")
            ? strstr(line, "total=")
            : NULL;
    if (!total)
        return UINT64_MAX;
    struct pressure_mark now = {clock_monotonic_ns(), strtoull(total + strlen("total="), NULL, 10) * 1000};
    struct pressure_mark since = meter->older;
    if (now.time_ns >= meter->newer.time_ns + NS_PER_SECOND) {
        meter->older = meter->newer.time_ns ? meter->newer : now;
        meter->newer = now;
    }
    return since.time_ns ? pressure_bound(now.stalled_ns - since.stalled_ns, now.time_ns - since.time_ns,
                                          sysconf(_SC_NPROCESSORS_ONLN))
                         : UINT64_MAX;
}
