/* Builds intervals of one second, for the tests of what reads them. */
#pragma once

#include "analysis/snapshot.h"
#include "base/clock.h"
#include "base/text.h"

/* With an agent and no host side. */
static inline struct vm_snapshot *snapshot_add_vm(struct snapshot *snapshot, const char *name, const char *id)
{
    struct vm_snapshot *vm = VEC_ADD(&snapshot->vms);
    TEXT_COPY(vm->vm.name, name);
    TEXT_COPY(vm->vm.id, id);
    vm->span_ns = NS_PER_SECOND;
    return vm;
}

static inline void snapshot_add_host(struct vm_snapshot *vm, uint32_t pid, uint64_t run_ms, uint64_t wait_ms)
{
    vm->vm.pid = pid;
    vm->vm.vcpus = 1;
    vm->has_host = true;
    vm->host.vcpu_run_ns = run_ms * NS_PER_MS;
    vm->host.vcpu_wait_ns = wait_ms * NS_PER_MS;
    vm->host.vmm_run_ns = vm->host.throttled_ns = UNMEASURED;
}

static inline void snapshot_add_exits(struct vm_snapshot *vm, const char *name, uint64_t count)
{
    struct exit_reason *reason = VEC_ADD(&vm->exits.reasons);
    TEXT_COPY(reason->name, name);
    reason->count = count;
    reason->time_ns = UNMEASURED;
    vm->exits.total += count;
    vm->has_exits = true;
}

static inline struct target_snapshot *snapshot_add_target(struct vm_snapshot *vm, const char *name,
                                                          uint64_t cpu_ms)
{
    struct target_snapshot *target = VEC_ADD(&vm->targets);
    TEXT_COPY(target->name, name);
    target_snapshot_set_unread(target);
    target->processes = target->threads = 1;
    target->span_ns = NS_PER_SECOND;
    target->cpu_ns = cpu_ms * NS_PER_MS;
    return target;
}

/* A scaled one has a coverage of a half. */
static inline void snapshot_add_event(struct target_snapshot *target, const char *name,
                                      enum event_status status, uint64_t value)
{
    struct event_count *event = VEC_ADD(&target->events);
    TEXT_COPY(event->name, name);
    event->meaning = event_name_meaning(name);
    event->count.status = status;
    event->count.value = status < EVENT_NOT_COUNTED ? value : UNMEASURED;
    event->count.coverage = status == EVENT_SCALED ? 0.5 : status < EVENT_NOT_COUNTED;
}
