/*
 * Everything that the main process can ask of the broker, with the capabilities that each request needs. The
 * broker keeps only the capabilities of the requests that its plan allows, and refuses all other requests.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "model/disks.h"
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

/* Each lane has a channel, and a thread in the broker, so a request waits only for those of its own lane. */
enum broker_lane {
    LANE_READINGS,     /* what a tick waits for */
    LANE_DISCOVERY,    /* what grows with the host, or touches a VMM's files */
    LANE_COMMAND_LINE, /* the files that the user has named, which can be on a slow disk */
    LANE_CLIENTS,      /* for the thread that serves HTTP */
    LANE_HISTORY,      /* for the thread that writes the history */
    LANE_COUNT,
};

enum {
    /* Added to a lane: `pid` and `start_ticks` must name a living VMM of the last scan. */
    NAMES_VMM = 0x100,
};

/* REQUEST(name, handler in privileged/, lane, capabilities). Each comment gives the arguments, then the
 * reply. */
/* clang-format off */
#define BROKER_REQUESTS(REQUEST) \
    /* value: the generation that the caller has. A struct scan_reply. */ \
    REQUEST(SCAN, handle_scan, LANE_DISCOVERY, NEEDS_PROCESSES) \
    /* A socket to the VM's agent, connected or connecting. Agents require a source port below 1024. */ \
    REQUEST(DIAL_VM, handle_dial_vm, LANE_DISCOVERY | NAMES_VMM, \
            NEEDS_PROCESSES | CAPABILITY(CAP_NET_BIND_SERVICE)) \
    /* index: one of the plan's addresses. A socket. A plan with a vsock address allows DIAL_VM too. */ \
    REQUEST(DIAL_ADDRESS, handle_dial_address, LANE_DISCOVERY, NEEDS_FILES) \
    /* index: an enum host_depth. A struct host_facts, with the PMU driver's line from the kernel log. */ \
    REQUEST(PROBE_HOST, handle_probe_host, LANE_DISCOVERY, \
            NEEDS_PROCESSES | NEEDS_RINGS | CAPABILITY(CAP_SYSLOG)) \
    \
    /* value: enum survey_flag. A struct survey_reply: the role of each of the VMM's threads, and their cgroups. */ \
    REQUEST(SURVEY_THREADS, handle_survey_threads, LANE_DISCOVERY | NAMES_VMM, NEEDS_PROCESSES) \
    /* tid. The text of that thread's cgroup file, with its terminator. */ \
    REQUEST(READ_CGROUP, handle_read_cgroup, LANE_READINGS | NAMES_VMM, NEEDS_PROCESSES) \
    /* Nothing. From then on, each survey tells the program of the VM's vCPUs. */ \
    REQUEST(LOAD_STEAL_PROGRAM, handle_load_steal_program, LANE_DISCOVERY, NEEDS_BPF) \
    /* A struct vcpu_wait for each charge since the last such request. */ \
    REQUEST(TAKE_VCPU_WAITS, handle_take_vcpu_waits, LANE_READINGS, NEEDS_BPF) \
    /* A struct vmm_devices. */ \
    REQUEST(LIST_DEVICES, handle_list_devices, LANE_DISCOVERY | NAMES_VMM, NEEDS_PROCESSES) \
    /* Nothing. */ \
    REQUEST(LOAD_STORAGE_PROGRAM, handle_load_storage_program, LANE_DISCOVERY, NEEDS_BPF) \
    /* A struct storage_use for each process and device, since the last such request. */ \
    REQUEST(TAKE_STORAGE_USE, handle_take_storage_use, LANE_READINGS, NEEDS_BPF) \
    /* The rows of largest_processes_find. */ \
    REQUEST(FIND_MEMORY_HOLDERS, handle_find_memory_holders, LANE_DISCOVERY, NEEDS_PROCESSES) \
    /* A struct host_events_reply. From then on, the plan's host events count each VM that is surveyed. */ \
    REQUEST(START_HOST_EVENTS, handle_start_host_events, LANE_DISCOVERY, NEEDS_BPF) \
    /* index: one of the plan's host events, whose counters are given up. */ \
    REQUEST(STOP_HOST_EVENT, handle_stop_host_event, LANE_READINGS, NEEDS_BPF) \
    /* For each VM, a struct host_events_row and then a struct group_total for each group of counters. */ \
    REQUEST(READ_HOST_EVENTS, handle_read_host_events, LANE_READINGS, NEEDS_BPF) \
    \
    /* For each of the VMM's threads, a perf event that counts kvm:kvm_exit in it and in those that it creates. */ \
    REQUEST(OPEN_EXIT_COUNTERS, handle_open_exit_counters, LANE_READINGS | NAMES_VMM, \
            NEEDS_PROCESSES | NEEDS_PERF) \
    /* index: an enum tap_kind. The text of the tracepoint's format file, with a terminator. */ \
    REQUEST(READ_TAP_FORMAT, handle_read_tap_format, LANE_READINGS, NEEDS_PERF) \
    /* The same, and for each CPU the sampling event, followed by its companion if the tap has one. */ \
    REQUEST(OPEN_TAP, handle_open_tap, LANE_READINGS, NEEDS_RINGS) \
    /* index, value: the offsets of an exit's kind and code in the tracepoint. The descriptor of the `vms` map. */ \
    REQUEST(LOAD_EXITS_PROGRAM, handle_load_exits_program, LANE_READINGS, NEEDS_BPF) \
    /* The VM's slot in that map, as a uint32_t. */ \
    REQUEST(WATCH_EXITS, handle_watch_exits, LANE_READINGS | NAMES_VMM, NEEDS_BPF) \
    /* index: a slot, to make room for; value: a number of banks. The descriptors of the banks after those, and */ \
    /* that number again. */ \
    REQUEST(GROW_EXIT_BANKS, handle_grow_exit_banks, LANE_READINGS, NEEDS_BPF) \
    /* pid, start_ticks: a VMM, which may have ended. */ \
    REQUEST(UNWATCH_EXITS, handle_unwatch_exits, LANE_READINGS, NEEDS_BPF) \
    \
    /* The contents of the plan's settings file. */ \
    REQUEST(READ_CONFIG, handle_read_config, LANE_COMMAND_LINE, NEEDS_FILES) \
    /* index: an enum output_step for the plan's output file. The old file may be in a sticky folder. */ \
    REQUEST(OUTPUT_STEP, handle_output_step, LANE_COMMAND_LINE, NEEDS_FILES | CAPABILITY(CAP_FOWNER)) \
    /* value: its start. The HISTORY_FDS descriptors of the next file in the plan's history. */ \
    REQUEST(ADD_HISTORY_FILE, handle_add_history_file, LANE_HISTORY, NEEDS_FILES | CAPABILITY(CAP_CHOWN)) \
    /* index: whether the newest file is being written. */ \
    REQUEST(TIDY_HISTORY, handle_tidy_history, LANE_HISTORY, NEEDS_FILES) \
    /* Sends SIGTERM to the plan's COMMAND. */ \
    REQUEST(STOP_COMMAND, handle_stop_command, LANE_READINGS, CAPABILITY(CAP_KILL)) \
    \
    /* index: a user id; value: the inode of a socket of that user's. It fails if that may carry a guest's bytes. */ \
    REQUEST(CHECK_CLIENT, handle_check_client, LANE_CLIENTS, NEEDS_PROCESSES)
/* clang-format on */

enum request_kind {
#define REQUEST_KIND(name, handler, lane, capabilities) REQUEST_##name,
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

enum broker_lane request_lane(enum request_kind kind);
bool request_names_vmm(enum request_kind kind);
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

/* What a survey is to open, besides listing the threads. */
enum survey_flag {
    SURVEY_OPENS_THREADS = 1, /* `tasks`, and the files of each thread that is or may be a vCPU or a worker */
    SURVEY_OPENS_STATISTICS = 2,
};

/* A position among the descriptors of a reply, counted from 1; or 0 for a file that was not opened. */
typedef uint32_t reply_fd;

/* The threads follow it, and then the distinct texts of their cgroup files, each with its terminator. */
struct survey_reply {
    uint32_t vcpus_complete; /* every vCPU's thread is known */
    uint32_t threads;
    uint32_t counts_events; /* the host events count the VMM and its workers */
    reply_fd tasks;         /* /proc/PID/task, with O_PATH */
    reply_fd statistics;    /* the VM's folder in KVM's debugfs, with O_PATH */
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
    reply_fd schedstat;
    reply_fd stat; /* only of a vCPU, on a host with nohz_full */
    /* Only of a thread that serves the guest's devices: the main loop, an I/O thread or a vhost worker. */
    char helper_name[32];
};

enum wait_kind {
    WAIT_OF_VCPU,
    WAIT_OF_HELPER,
    WAIT_WHILE_BLOCKED, /* of a vCPU that slept uninterruptibly; it has no holder */
};

/* The holder's name has been through text_clean. A CPU that was idle is a ROW_KERNEL without a name. */
struct vcpu_wait {
    uint32_t vmm;
    enum wait_kind kind;
    struct list_row holder;
};

enum {
    VMM_DEVICES_MAX = 16 /* of each kind */
};

struct vmm_tap {
    char name[64];
    bool is_macvtap;
};

struct vmm_devices {
    uint32_t disks[VMM_DEVICES_MAX], disk_count; /* see statistics_device */
    struct vmm_tap taps[VMM_DEVICES_MAX];
    uint32_t tap_count;
    bool has_own_network; /* the taps are in another namespace than ours */
    struct disk_limits limits;
};

/* The row says who it was, and has its requests and bytes in the places of DISK_FIGURES. */
struct storage_use {
    uint32_t device;
    struct list_row user;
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
