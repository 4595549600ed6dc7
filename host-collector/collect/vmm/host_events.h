/* Events over all the threads of each VMM and its vhost workers, guest mode and host mode apart. */
#pragma once

#include "base/notices.h"
#include "collect/vmm/vmm_requests.h"
#include "model/sample.h"

/* The events of all VMs, which share one set of counters. */
struct host_events;

/* The pointers are borrowed. */
struct host_events *host_events_create(struct broker *broker, struct notices *notices);
void host_events_destroy(struct host_events *events);

/* Has the broker open the counters, unless that is done or hopeless. It must come before each survey. */
void host_events_start(struct host_events *events);

/* Whether another survey is needed for that VM's events, after a shortage. */
bool host_events_await_survey(const struct host_events *events, const struct host_survey *survey);

/* Stops the default events that would not fit beside so many of a guest's. */
void host_events_leave_counters(struct host_events *events, size_t for_guest);

/* Whether REQUEST_READ_HOST_EVENTS has anything to give. */
bool host_events_are_counted(const struct host_events *events);

/* Takes the data of the reply to that request; or with NULL, forgets the last one. */
void host_events_take(struct host_events *events, byte_vec *rows);

/* One VM's totals. All zeroes to start. */
struct vm_events {
    VEC(struct event_total) totals; /* in the order of the plan's events */
};

void vm_events_deinit(struct vm_events *vm);

/* Sets the reading's events, from the last reply. */
void vm_events_read(struct vm_events *vm, const struct host_events *events, const struct host_vmm *vmm,
                    struct host_reading *reading);
