/*
 * hold-fixed: takes Intel's three fixed counters on CPU 0 with a pinned group, prints "ready" and sleeps.
 * Under Bochs, reading a fixed counter faults and kills the kernel. So this is never read and must never end,
 * and every other event then gets a general counter.
 */
#include <err.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static int hold(unsigned config, int leader)
{
    struct perf_event_attr attr = {
        .size = sizeof attr, .config = config, .pinned = leader < 0, .disabled = leader < 0};
    int fd = (int)syscall(SYS_perf_event_open, &attr, -1, 0, leader, 0);
    if (fd < 0)
        err(1, "perf_event_open");
    return fd;
}

int main(void)
{
    int leader = hold(PERF_COUNT_HW_CPU_CYCLES, -1);
    hold(PERF_COUNT_HW_INSTRUCTIONS, leader);
    hold(PERF_COUNT_HW_REF_CPU_CYCLES, leader);
    if (ioctl(leader, PERF_EVENT_IOC_ENABLE, 0) < 0)
        err(1, "cannot enable the group");
    puts("ready");
    fflush(stdout);
    for (;;)
        pause();
}
