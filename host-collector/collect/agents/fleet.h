/* The guests that a command is about, as they come and go, each with the link to its agent. */
#pragma once

#include "collect/agents/beacon.h"
#include "collect/agents/link.h"
#include "collect/agents/vm_filter.h"
#include "privsep/broker.h"

struct fleet;

struct guest {
    struct vm_process vm; /* without a host side, only the name and the id are set */
    bool has_host_side;
    bool is_followed;  /* it was not chosen; see fleet_follow */
    bool is_local;     /* this machine itself */
    bool settled;      /* the first attempt to reach its agent is over, or there is nothing to dial */
    bool gone;         /* its VMM has ended; fleet_sweep removes it */
    struct link *link; /* NULL when there is nothing to dial */
    struct fleet *fleet;
    void *owner; /* for the fleet's user */

    bool dial_failed;       /* the last attempt failed on this side, before it reached the guest */
    bool lacks_source_port; /* because all those below 1024 were in use */
    int address;            /* the index of its --agent, or -1 */
    struct beacon_probe probe;
};

enum agent_status guest_agent_status(const struct guest *guest);
/* A value for --vm that means only this VM, and is safe to paste into a shell: its name if possible, else
 * pid:PID. */
void guest_shell_word(const struct guest *guest, char word[VM_NAME_SIZE]);
/* One sentence on why the agent is not connected, followed on further lines by what to do about it. */
void guest_explain_agent(const struct guest *guest, char *text, size_t size);

struct fleet_hooks {
    void *context;
    /* A scan is over, and the hooks below have been told what it found. `failure` is NULL if it worked. */
    void (*scanned)(void *context, const struct error *failure);
    /* Each of these may be NULL. */
    void (*added)(void *context, struct guest *guest);
    void (*changed)(void *context,
                    struct guest *guest); /* it has settled, or its agent's status has changed */
    void (*removed)(void *context, struct guest *guest); /* its link is still there */
};

/* The pointers are borrowed until fleet_destroy. */
struct fleet_options {
    uv_loop_t *loop;
    struct broker *broker;
    const struct vm_filter *filter;
    int *local_agent; /* with --local, the socket to its agent, which the fleet takes and sets to -1 */
    bool redial;
    struct fleet_hooks hooks;
};

/* Allows what finding and dialling these guests takes. */
void fleet_plan(struct broker_plan *plan, const struct vm_filter *filter);
struct fleet *fleet_create(const struct fleet_options *options);
/* NULL is ignored. */
void fleet_destroy(struct fleet *fleet);

struct beacons *fleet_beacons(struct fleet *fleet);

/*
 * Looks for VMs, unless a scan is under way already: adds the new ones that were asked for, and marks those
 * that have gone. Where the filter needs no discovery, the hooks are called before this returns.
 */
void fleet_scan(struct fleet *fleet);
/* Adds the VM that has this MAC address, up to a limit, although the filter does not choose it. */
void fleet_follow(struct fleet *fleet, uint64_t mac);
/* Removes the guests that are marked as gone. */
void fleet_sweep(struct fleet *fleet);

/*
 * Whether the last scan found what was asked for. It fails with ENOENT if a --vm value matches nothing, with
 * ESRCH if there is no guest at all, and with code 0 for an ambiguous choice.
 */
int fleet_check_choice(const struct fleet *fleet, struct error *error);
/* What to tell the user if processes were out of the last scan's sight for want of a right; else NULL. */
const char *fleet_visibility_warning(const struct fleet *fleet);
/* Every VM of the last scan, chosen or not. */
const vm_process_vec *fleet_host_vms(const struct fleet *fleet);

size_t fleet_count(const struct fleet *fleet);
struct guest *fleet_guest(const struct fleet *fleet, size_t index);
