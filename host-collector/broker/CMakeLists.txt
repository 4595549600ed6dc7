vmperf_library(broker
    SOURCES broker.c channel.c dial.c privileged.c rights.c vsock_guard.c
    LINKS base discover io rights)
