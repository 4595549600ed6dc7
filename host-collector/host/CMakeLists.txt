vmperf_library(host
    SOURCES cgroup_paths.c host.c host_events.c host_service.c host_times.c mediated.c mode_split.c
            notices.c throttle.c vcpu_clues.c vcpu_threads.c vhost_workers.c
    LINKS base broker discover model perf)
