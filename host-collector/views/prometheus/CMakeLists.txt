vmperf_import(event HEADER event2/event.h LIBRARY event ARCHIVE libevent.a PACKAGE libevent-dev)
vmperf_library(LINKS analysis/doctor base model analysis system::event Threads::Threads)
