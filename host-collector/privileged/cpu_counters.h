/*
 * Counts the host events of each VM with counters that belong to the CPUs. Its requests are in
 * privsep/requests.h.
 *
 * No event is opened on a VMM's threads, because that can deadlock an x86 host. In Linux 6.1, KVM calls
 * perf_event_pause with interrupts off when it emulates a write to the APIC for a guest that counts
 * instructions (handle_fastpath_set_msr_irqoff, kvm_pmu_incr_counter). That takes the mutex of the vCPU
 * thread's perf context, which perf_read holds while it waits for an interrupt on the same CPU.
 */
#pragma once

#include "privsep/vm_process.h"

struct cpu_counters;

/* Charges the VM with what the process `pid` runs: its VMM, or a vhost worker. Fails if there is no room. */
bool cpu_counters_follow(struct cpu_counters *counters, const struct vm_process *vm, uint32_t pid);
