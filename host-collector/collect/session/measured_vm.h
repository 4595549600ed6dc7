/* One guest in a session: its host side, its verdict, and what its agent counts. */
#pragma once

#include "base/backoff.h"
#include "collect/agents/verdict.h"
#include "collect/exits/attribution.h"
#include "collect/exits/exits.h"
#include "collect/session/session.h"
#include "collect/settings/examination.h"
#include "collect/vmm/host.h"
#include "wire/envelope_codec.h"

enum {
    /* Attaching is a fixed amount of work, which takes this long at most in a guest that is starved of CPU.
     */
    SLOW_AGENT_LIMIT_MS = 30 * 1000,
};

/* What the VMs of a session share. */
struct session_shared {
    const struct session_options *options;
    const struct watch *watch; /* the command line's */
    struct host_source *host;
    struct exits_source *exits; /* NULL with --exits off */

    struct host_probe *host_probe;
    struct examiner *examiner;   /* NULL without `checks_settings` */
    struct notices messages;     /* to the user */
    struct notices host_notices; /* about the host side; held until the measurement starts */
    struct notices advice;       /* only remembers the advice that has been given for some VM */
    uint32_t last_epoch;
    char pids_boot[BOOT_NAME_SIZE]; /* the boot in which the pids of -p were first looked for */
    bool started;                   /* advice waits until then, so that wrong usage gets its one line alone */
    void *context;
    void (*progress)(void *context); /* something that the session may be waiting for has happened */
};

enum measured_vm_stage {
    STAGE_IDLE,      /* no agent, or nothing for it to count */
    STAGE_CHECKING,  /* the vPMU is probed first, so that the probe and the counters do not disturb each other
                      */
    STAGE_ATTACHING, /* the watch has been sent */
    STAGE_COUNTING,
    STAGE_DECLINED, /* the agent will not follow the watch */
};

struct measured_vm {
    struct session_shared *shared;
    struct guest *guest;
    struct host_vm *host_vm;         /* NULL without a host side */
    struct exits_vm *exits_vm;       /* NULL without a host side, and with --exits off */
    struct attribution *attribution; /* NULL where they are not attributed */
    struct guest_verdict *verdict;
    struct examination *examination; /* NULL without `checks_settings` */
    uint64_t examined_ms;            /* by the loop's clock */
    bool has_new_settings;
    uint64_t warnings, notes; /* as in struct vm_identity */
    uint64_t counting_since_ns;
    struct notices notices; /* each gets the VM's name before it */

    enum measured_vm_stage stage;
    uint64_t attach_began_ms; /* by the loop's clock */
    uint64_t attach_took_ms;  /* the measure of how slow its guest is; at most SLOW_AGENT_LIMIT_MS */
    bool was_away;            /* the user has been told that the agent is not there */
    bool suspected;           /* its counts have been suspect */
    struct watch asked;       /* as it was sent */
    struct watch watch;       /* the same, with the events that the agent has made of its patterns */
    struct watch_reply support;
    uint64_t pids_as_of_ns;          /* by the guest's clock, when its agent first looked for those of -p */
    bool matched[WATCH_TARGETS_MAX]; /* by selector */
    bool ever_read, ever_sampled;

    uint32_t epoch;
    bool epoch_sampled; /* a reading of this epoch has been in a sample */
    unsigned reads_waiting;
    bool in_tick; /* it takes part in the present tick */
    bool awaits_reading;
    bool awaits_timeline;
    bool has_reading;
    struct guest_reading reading;
    const struct exits *exits;
};

struct measured_vm *measured_vm_create(struct session_shared *shared, struct guest *guest);
void measured_vm_destroy(struct measured_vm *vm);

void measured_vm_agent_changed(struct measured_vm *vm);
void measured_vm_rewatch(struct measured_vm *vm);
/* Whether nothing more is awaited of its agent, or of the broker, before it can be measured. */
bool measured_vm_agent_is_ready(const struct measured_vm *vm);
bool measured_vm_host_is_ready(const struct measured_vm *vm);
/* Whether an agent is known to be there, and is not ready yet. */
bool measured_vm_agent_is_attaching(const struct measured_vm *vm);

/* For a VM that is followed: when it will have been measured for long enough to say something of it. */
uint64_t measured_vm_followed_until(const struct measured_vm *vm);

/* A tick: read the host and ask the agent; later, describe what has come; then let go of it. */
void measured_vm_begin_tick(struct measured_vm *vm, bool last);
struct vm_sample measured_vm_sample(struct measured_vm *vm);
void measured_vm_end_tick(struct measured_vm *vm, const struct vm_snapshot *interval);
