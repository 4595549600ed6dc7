/*
 * The evidence on a vPMU, as plain values without pointers. It holds what was seen and no judgement, so a
 * later release can judge it better. The wire holds the enums' numbers: only add at the end.
 */
#pragma once

#include "model/vm.h"
#include "model/watch.h"

/* A number or flag that could not be seen. */
#define FACT_UNKNOWN INT64_MIN

enum {
    FACT_TEXT_SIZE = 96,
    FACTS_REQUIRED_MAX = 32,
    FACTS_EVENTS_MAX = FACTS_REQUIRED_MAX + 8,
    FACTS_HOLDERS_MAX = 6,
};

/* What a probe is to find out. */
struct probe_request {
    size_t required_count;
    char required[FACTS_REQUIRED_MAX][EVENT_NAME_SIZE]; /* cycles and instructions are tried in any case */
    bool thorough;      /* also the other common events, the number of counters, and sampling */
    bool is_for_guests; /* it pins its events, as KVM does, so that only what a guest would lose to counts */
};

/* How perf_event_open answered. */
enum open_result {
    OPEN_OK,
    OPEN_OTHER,
    OPEN_EACCES,
    OPEN_EPERM,
    OPEN_ENOSYS,
    OPEN_ENODEV,
    OPEN_ENOENT,
    OPEN_EINVAL,
    OPEN_EOPNOTSUPP,
    OPEN_EBUSY,
    OPEN_SIGSYS,       /* the call kills the caller */
    OPEN_UNKNOWN_NAME, /* the event's name means nothing on that machine */
    OPEN_ENXIO,
    OPEN_RESULT_COUNT,
};

/* What is known of the number that an event must give for its workload. */
enum event_kind {
    KIND_OTHER,        /* a hardware event with no known answer */
    KIND_SOFTWARE,     /* it needs no PMU */
    KIND_INSTRUCTIONS, /* two a round */
    KIND_CYCLES,
    KIND_CLOCK,         /* ticks of a fixed clock, which may be slow */
    KIND_BRANCHES,      /* one a round */
    KIND_BRANCH_MISSES, /* a round is one branch at random */
    KIND_CACHE,         /* a round is one load of a line that no cache holds */
    KIND_NONZERO,       /* the loop, or reading the counter, causes some */
    KIND_COUNT,
};

/* One run of an event's workload. */
struct trial {
    uint64_t rounds; /* 0 if it was not run */
    uint64_t count, enabled_ns, running_ns;
};

struct event_facts {
    char name[EVENT_NAME_SIZE];
    enum event_kind kind;
    enum open_result open;
    bool is_model_specific; /* its encoding was chosen for that machine's CPU model */
    struct trial alone;
    struct trial together; /* with the other required events open */
};

/* A process with perf events open. Whether they are pinned, or use hardware at all, cannot be seen. */
struct holder {
    uint32_t pid, events;
    char name[FACT_TEXT_SIZE];
};

/* One machine from inside. Text that was not seen is empty, and all text has been through text_clean. */
struct machine_facts {
    char architecture[FACT_TEXT_SIZE], kernel[FACT_TEXT_SIZE];
    char cpu_vendor[FACT_TEXT_SIZE]; /* CPUID's; on arm64 the implementer, as "0x41" */
    int64_t cpu_family, cpu_model;
    int64_t hypervisor_flag;              /* CPUID's */
    char hypervisor[FACT_TEXT_SIZE];      /* CPUID's signature */
    char hypervisor_type[FACT_TEXT_SIZE]; /* /sys/hypervisor/type */
    char dmi_vendor[FACT_TEXT_SIZE], dmi_product[FACT_TEXT_SIZE], dmi_bios[FACT_TEXT_SIZE];
    char dmi_asset_tag[FACT_TEXT_SIZE], acpi_oem[FACT_TEXT_SIZE];
    char confidential[FACT_TEXT_SIZE]; /* the kind of confidential VM that it is, such as "Intel TDX" */
    int64_t qemu_device_tree;
    int64_t kvm_services;                /* arm64: the kernel's log says that it runs under KVM */
    int64_t kvm;                         /* this machine can run VMs itself */
    int64_t core_pmus;                   /* how many sysfs lists */
    int64_t hybrid;                      /* cpu_core and cpu_atom */
    char kernel_log[2 * FACT_TEXT_SIZE]; /* the PMU driver's line */

    int64_t paranoid, nmi_watchdog;
    int64_t privileged; /* it has a capability that exempts it from perf_event_paranoid */
    int64_t seccomp;    /* a filter is on */
    int64_t filtered;   /* perf_event_open is answered before the kernel's own checks */

    enum open_result software; /* task-clock, in user mode, on the caller itself */
    size_t event_count;
    struct event_facts events[FACTS_EVENTS_MAX];
    /* Of one group of cycles and instructions: how many the kernel takes, schedules, and count rightly. */
    int64_t counters_offered, counters_free, counters;
    int64_t samples;

    int64_t holders_seen; /* how many there are; FACT_UNKNOWN if they were not looked for */
    size_t holder_count;
    struct holder holders[FACTS_HOLDERS_MAX];
};

/* A KVM host. */
struct host_facts {
    struct machine_facts machine;
    int64_t vhost_vsock, tracepoints, enable_pmu, mediated;
};

/* A VM from outside. */
struct vmm_facts {
    char name[VM_NAME_SIZE], id[VM_ID_SIZE];
    char vmm[FACT_TEXT_SIZE]; /* "qemu", "firecracker", ...; empty for a guest with no host side */
    char cpu_option[512];     /* QEMU's -cpu */
    char agent_detail[512], agent_fix[512]; /* why the agent gave no facts, and what to do about it */
};

enum facts_scope {
    SCOPE_LOCAL,
    SCOPE_VM,
    SCOPE_HOST,
    SCOPE_COUNT,
};

struct facts {
    enum facts_scope scope;
    enum agent_status agent; /* there is a `guest` if this is connected, and the scope is not the host */
    struct machine_facts guest;
    bool has_host;
    struct host_facts host;
    struct vmm_facts vm;
};

/* The simple members of a structure by name, for the formats that hold facts. A NULL name ends a table. */
struct fact_field {
    const char *name;
    enum fact_type {
        FACT_TEXT,
        FACT_NUMBER,
        FACT_FLAG
    } type;
    size_t offset, size;
};

extern const struct fact_field machine_fields[], host_fields[], vmm_fields[];
extern const char *const open_result_names[OPEN_RESULT_COUNT];
extern const char *const event_kind_names[KIND_COUNT];
extern const char *const facts_scope_names[SCOPE_COUNT];

const char *fact_text(const void *facts, const struct fact_field *field);
int64_t fact_number(const void *facts, const struct fact_field *field);
/* Cleans the text. */
void fact_set_text(void *facts, const struct fact_field *field, const char *text);
/* Fails for a value that the field cannot have. */
int fact_set_number(void *facts, const struct fact_field *field, int64_t value, struct error *error);

/* Each starts with nothing known. */
void machine_facts_init(struct machine_facts *machine);
void host_facts_init(struct host_facts *host);
void facts_init(struct facts *facts, enum facts_scope scope);

/* Fails unless the facts hold all that every probe gives, which the rules rely on. */
int machine_facts_check(const struct machine_facts *machine, struct error *error);
/* By any of its usual names; or NULL. */
const struct event_facts *machine_facts_event(const struct machine_facts *machine, const char *name);

/* Whether both have a known x86 CPU, and of another vendor, family or model. */
bool machine_facts_differ_in_cpu(const struct machine_facts *one, const struct machine_facts *other);

/* The events that a thorough probe tries unasked, cycles and instructions first; NULL after the last. */
const char *facts_common_event(size_t index);
/* The one name that the facts have for a common event. Any other name is returned as it is. */
const char *facts_event_name(const char *name);

/* Adds a required event, once. */
int probe_request_add(struct probe_request *request, const char *name, struct error *error);
/* Requires cycles and instructions if nothing is required. */
void probe_request_default(struct probe_request *request);
