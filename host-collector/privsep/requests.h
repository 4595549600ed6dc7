/*
 * Everything that the main process can ask of the broker, with the capabilities that each request needs. The
 * broker keeps only the capabilities of the requests that its plan allows, and refuses all other requests.
 */
#pragma once

#include <sys/types.h>

#include "model/shares.h"
#include "privileges/capability.h"

/* Opening other users' files, sockets and /proc entries. */
#define NEEDS_FILES (CAPABILITY(CAP_DAC_READ_SEARCH) | CAPABILITY(CAP_DAC_OVERRIDE))
/* Looking at the descriptors and threads of other users' processes. */
#define NEEDS_PROCESSES (NEEDS_FILES | CAPABILITY(CAP_SYS_PTRACE))
/* Opening perf events. CAP_SYS_ADMIN is kept too where the kernel does not accept this
 * (privileged/least_privilege.h). */
#define NEEDS_PERF (NEEDS_FILES | CAPABILITY(CAP_PERFMON))
/* Mapping perf's ring buffers beyond the limit on locked memory. */
#define NEEDS_RINGS (NEEDS_PERF | CAPABILITY(CAP_IPC_LOCK))
/* Before Linux 5.11 BPF maps are charged to RLIMIT_MEMLOCK, which libbpf raises. */
#define NEEDS_BPF (NEEDS_PERF | CAPABILITY(CAP_BPF) | CAPABILITY(CAP_SYS_RESOURCE))

enum request_flag {
    /*
     * It can take long, because its work grows with the host or touches a VMM's files. It is served by a
     * thread of its own and can only be made with broker_send, so it holds up neither the tick nor the other
     * requests.
     */
    REQUEST_IS_SLOW = 1,
    /* `pid` and `start_ticks` must name a living VMM of the last scan. */
    REQUEST_NAMES_VMM = 2,
};

/* REQUEST(name, handler in privileged/, flags, capabilities). Each comment gives the arguments, then the
 * reply. */
/* clang-format off */
#define BROKER_REQUESTS(REQUEST) \
    /* value: the generation that the caller has. A struct scan_reply. */ \
    REQUEST(SCAN, handle_scan, REQUEST_IS_SLOW, NEEDS_PROCESSES) \
    /* A socket to the VM's agent, connected or connecting. Agents require a source port below 1024. */ \
    REQUEST(DIAL_VM, handle_dial_vm, REQUEST_IS_SLOW | REQUEST_NAMES_VMM, \
            NEEDS_PROCESSES | CAPABILITY(CAP_NET_BIND_SERVICE)) \
    /* index: one of the plan's addresses. A socket. A plan with a vsock address allows DIAL_VM too. */ \
    REQUEST(DIAL_ADDRESS, handle_dial_address, REQUEST_IS_SLOW, NEEDS_FILES) \
    /* index: an enum host_depth. A struct host_facts, with the PMU driver's line from the kernel log. */ \
    REQUEST(PROBE_HOST, handle_probe_host, REQUEST_IS_SLOW, \
            NEEDS_PROCESSES | NEEDS_RINGS | CAPABILITY(CAP_SYSLOG)) \
    \
    /* A struct survey_reply: the role of each of the VMM's threads, and their cgroups. */ \
    REQUEST(SURVEY_THREADS, handle_survey_threads, REQUEST_IS_SLOW | REQUEST_NAMES_VMM, NEEDS_PROCESSES) \
    /* The ids of its threads, as pid_t. */ \
    REQUEST(LIST_THREADS, handle_list_threads, REQUEST_NAMES_VMM, NEEDS_PROCESSES) \
    /* /proc/PID/task, as an O_PATH descriptor. */ \
    REQUEST(OPEN_TASKS, handle_open_tasks, REQUEST_NAMES_VMM, NEEDS_PROCESSES) \
    /* tid. A descriptor of that thread's schedstat file. */ \
    REQUEST(OPEN_SCHEDSTAT, handle_open_schedstat, REQUEST_NAMES_VMM, NEEDS_PROCESSES) \
    /* tid. A task-clock event on that thread alone. */ \
    REQUEST(OPEN_TASK_CLOCK, handle_open_task_clock, REQUEST_NAMES_VMM, NEEDS_PROCESSES | NEEDS_PERF) \
    /* tid. The text of that thread's cgroup file, with its terminator. */ \
    REQUEST(READ_CGROUP, handle_read_cgroup, REQUEST_NAMES_VMM, NEEDS_PROCESSES) \
    /* tid, index: those of an earlier reply, or 0. A struct halt_polling, from debugfs. */ \
    REQUEST(READ_HALT_POLLING, handle_read_halt_polling, REQUEST_NAMES_VMM, NEEDS_PROCESSES) \
    /* Nothing. From then on, each survey tells the program of the VM's vCPUs. */ \
    REQUEST(LOAD_STEAL_PROGRAM, handle_load_steal_program, REQUEST_IS_SLOW, NEEDS_BPF) \
    /* A struct vcpu_wait for each charge since the last such request. */ \
    REQUEST(TAKE_VCPU_WAITS, handle_take_vcpu_waits, 0, NEEDS_BPF) \
    /* A struct host_counters. It takes a few milliseconds, once in a run. */ \
    REQUEST(PROBE_HOST_COUNTERS, handle_probe_host_counters, 0, NEEDS_PERF) \
    /* tid; index: one of the plan's host events; value: 1 to count both modes as one. The descriptors for each */ \
    /* core PMU, and a uint32_t that is 1 unless each PMU's are one perf group. */ \
    REQUEST(OPEN_HOST_EVENT, handle_open_host_event, REQUEST_NAMES_VMM, NEEDS_PROCESSES | NEEDS_PERF) \
    \
    /* tid. A perf event that counts kvm:kvm_exit in that thread and in the threads that it creates. */ \
    REQUEST(OPEN_EXIT_COUNTER, handle_open_exit_counter, REQUEST_NAMES_VMM, NEEDS_PROCESSES | NEEDS_PERF) \
    /* index: an enum tap_kind. The text of the tracepoint's format file. */ \
    REQUEST(READ_TAP_FORMAT, handle_read_tap_format, 0, NEEDS_PERF) \
    /* index: an enum tap_kind; value: a CPU. The sampling event, and its companion's if the tap has one. */ \
    REQUEST(OPEN_TAP, handle_open_tap, 0, NEEDS_RINGS) \
    /* index, value: the offsets of an exit's kind and code in the tracepoint. The descriptor of the `vms` map. */ \
    REQUEST(LOAD_EXITS_PROGRAM, handle_load_exits_program, 0, NEEDS_BPF) \
    /* The VM's slot in that map, as a uint32_t. */ \
    REQUEST(WATCH_EXITS, handle_watch_exits, REQUEST_NAMES_VMM, NEEDS_BPF) \
    /* index: a slot, to make room for; value: a number of banks. The descriptors of the banks after those. */ \
    REQUEST(GROW_EXIT_BANKS, handle_grow_exit_banks, 0, NEEDS_BPF) \
    /* index: a slot. */ \
    REQUEST(UNWATCH_EXITS, handle_unwatch_exits, 0, NEEDS_BPF) \
    \
    /* index: an enum virsh_action; value: the guest agent's timeout in seconds. The stdout and stderr of virsh. */ \
    REQUEST(START_VIRSH, handle_start_virsh, REQUEST_NAMES_VMM, NEEDS_FILES) \
    /* index: whether to kill it. One byte, which is 1 if it has succeeded. */ \
    REQUEST(FINISH_VIRSH, handle_finish_virsh, 0, 0) \
    \
    /* A descriptor of the plan's settings file. */ \
    REQUEST(OPEN_CONFIG, handle_open_config, 0, NEEDS_FILES) \
    /* index: an enum output_step for the plan's output file. The old file may be in a sticky folder. */ \
    REQUEST(OUTPUT_STEP, handle_output_step, 0, NEEDS_FILES | CAPABILITY(CAP_FOWNER)) \
    /* Sends SIGTERM to the plan's COMMAND. */ \
    REQUEST(STOP_COMMAND, handle_stop_command, 0, CAPABILITY(CAP_KILL))
/* clang-format on */

enum request_kind {
#define REQUEST_KIND(name, handler, flags, capabilities) REQUEST_##name,
    BROKER_REQUESTS(REQUEST_KIND)
#undef REQUEST_KIND
    REQUEST_KIND_COUNT
};

/* A request holds only numbers, so the broker parses nothing that the main process sends. */
struct broker_request {
    uint32_t kind;
    uint32_t pid, tid;
    uint32_t index;
    uint64_t start_ticks;
    uint64_t value;
};

unsigned request_flags(enum request_kind kind);
uint64_t request_capabilities(enum request_kind kind);

/* The VMs follow it, as struct vm_process, unless the caller has this generation already. */
struct scan_reply {
    uint64_t generation;
    uint64_t hidden; /* processes that could not be inspected for lack of a privilege */
};

enum host_depth {
    HOST_DEPTH_NONE,
    HOST_DEPTH_PMU,  /* the probe and KVM's settings */
    HOST_DEPTH_FULL, /* also who holds counters, vhost-vsock and the tracepoints */
};

/* The threads follow it, and then the distinct texts of their cgroup files, each with its terminator. */
struct survey_reply {
    uint32_t vcpus_complete; /* every vCPU's thread is known */
    uint32_t threads;
};

enum thread_role {
    THREAD_OTHER,
    THREAD_VCPU,
    THREAD_VHOST_WORKER, /* a kernel thread: not one of the VMM's */
};

#define VCPU_UNNUMBERED UINT32_MAX

struct surveyed_thread {
    pid_t tid;
    enum thread_role role;
    /*
     * The vCPU's position among the VM's, from 0; or VCPU_UNNUMBERED if that is not known. It is not KVM's
     * own vcpu_id, which on x86 is an APIC id and may have gaps.
     */
    uint32_t vcpu;
};

/* KVM names a VM's folder after the thread that created it, and its descriptor. */
struct halt_polling {
    uint32_t tid, fd;
    uint64_t poll_ns;
};

/* The share's name is untrusted. A CPU that was idle is a SHARE_KERNEL without a name. */
struct vcpu_wait {
    uint32_t vmm;
    struct share share;
};

/* The KVM tracepoints that can be sampled, from every process, into a ring buffer on each CPU. */
enum tap_kind {
    TAP_EXITS,
    TAP_EXITS_AND_ENTRIES, /* kvm_entry is the companion: its records share the ring, and have no fields */
    TAP_BEACONS,           /* kvm_cpuid, with the beacon's leaf only */
    TAP_KIND_COUNT,
};

#define TAP_COMPANION_SAMPLE (PERF_SAMPLE_TID | PERF_SAMPLE_TIME)
#define TAP_SAMPLE (TAP_COMPANION_SAMPLE | PERF_SAMPLE_RAW)
