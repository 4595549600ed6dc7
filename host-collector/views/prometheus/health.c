#include "views/prometheus/health.h"

#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/command.h"
#include "base/file.h"

/* Returns `series`, ready for the metric's one line. */
static struct series *metric(struct series *series, const char *name, const char *help)
{
    series_declare(series, name, help);
    series_begin(series, name);
    return series;
}

static uint64_t cpu_ns(void)
{
    struct timespec used;
    if (clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used) < 0)
        return UNMEASURED;
    return (uint64_t)used.tv_sec * NS_PER_SECOND + (uint64_t)used.tv_nsec;
}

static uint64_t resident_bytes(void)
{
    char line[128];
    const char *second = file_read_line(line, sizeof line, "/proc/self/statm") ? strchr(line, ' ') : NULL;
    return second ? strtoull(second, NULL, 10) * (uint64_t)sysconf(_SC_PAGESIZE) : UNMEASURED;
}

static uint64_t open_fds(void)
{
    int_vec fds = {0};
    /* One of them is the listing's own. */
    uint64_t count = file_list_numbers(&fds, "/proc/self/fd") < 0 ? UNMEASURED : fds.count - 1;
    VEC_FREE(&fds);
    return count;
}

static uint64_t fd_limit(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) < 0 ? UNMEASURED : limit.rlim_cur;
}

static void write_process(const struct health *health, struct series *series)
{
    series_seconds(metric(series, "process_start_time_seconds", "When the collector started."),
                   health->started_wall_ns);
    series_seconds(metric(series, "process_cpu_seconds_total", "CPU time of the collector's main process."),
                   cpu_ns());
    series_count(metric(series, "process_resident_memory_bytes", "Its resident memory."), resident_bytes());
    series_count(metric(series, "process_open_fds", "Its open descriptors."), open_fds());
    series_count(metric(series, "process_max_fds", "Its limit on descriptors."), fd_limit());
}

void health_write(const struct health *health, const struct metrics *metrics, struct series *series)
{
    series_label(metric(series, "vmperf_build_info", "1, with the collector's version."), "version",
                 command_version());
    series_count(series, 1);
    series_count(metric(series, "vmperf_vms", "The VMs that are watched."), metrics->vms.count);
    series_seconds(metric(series, "vmperf_interval_seconds", "The time between readings."),
                   health->interval_ns);
    series_count(metric(series, "vmperf_intervals_total", "Times that every VM was read."),
                 metrics->intervals);
    series_seconds(metric(series, "vmperf_last_interval_timestamp_seconds", "When they were last read."),
                   metrics->sample_wall_ns ? metrics->sample_wall_ns : UNMEASURED);
    series_count(metric(series, "vmperf_messages_dropped_total",
                        "Messages left out of the log, which was blocked or would have been flooded."),
                 health->messages_dropped);
    if (health->has_config) {
        series_count(metric(series, "vmperf_config_reloads_total", "Times that SIGHUP asked for a reload."),
                     health->reloads);
        series_count(metric(series, "vmperf_config_last_reload_successful",
                            "0 while older settings are in force, because the file was refused."),
                     !health->reload_failed);
    }
    write_process(health, series);
}
