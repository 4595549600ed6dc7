/* From what /proc shows of a VMM's threads to which of them run vCPUs. No I/O. */
#pragma once

#include "privileged/discover/vcpu_threads.h"

/* The number in a name that QEMU, Firecracker, Cloud Hypervisor, crosvm or kvmtool gives a vCPU's thread. */
bool vcpu_clue_from_name(const char *name, uint32_t *vcpu);
/* The descriptor on which a thread sleeps in KVM_RUN, from its `syscall` file; or -1. */
int vcpu_clue_from_syscall(const char *text);
/* Whether a thread's `stat` file shows time spent in a guest. */
bool vcpu_clue_from_stat(const char *text);
/*
 * Whether that file is of a thread that the kernel made inside the VMM, such as kvm-nx-lpage-recovery. It
 * keeps the registers of the thread that it was cloned from, and so can seem to sleep in KVM_RUN.
 * `leader` is the same file of the VMM's first thread.
 */
bool vcpu_clue_is_kernel_worker(const char *text, const char *leader);

/*
 * Numbers the threads whose number follows from the others'. `threads` is in the order of their making, and
 * `made_in_order` says that this VMM makes its vCPUs' threads by rising number.
 */
void vcpu_clues_deduce(vcpu_thread_vec *threads, size_t vcpus, bool made_in_order);
