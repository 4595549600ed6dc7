/* KVM announces each new VM as a device event. That is only a hint: in some containers none arrives. */
#pragma once

#include <sys/types.h>

#include "base/vec.h"

/* A non-blocking socket that only receives, or -1. */
int kvm_events_open(void);
/* Whether this process is outside any container that would keep the events from it, or change their pids. */
bool kvm_events_are_dependable(void);
/* Appends the threads that have made a VM since the last call. Returns false if some events were lost. */
bool kvm_events_take(int fd, int_vec *threads);

/* The thread that one message says has made a VM, or 0. */
pid_t kvm_events_parse(const char *bytes, size_t size);
