/*
 * One measurement: attach to every guest, take a baseline, start COMMAND, then at each tick read the host,
 * ask the agents, and merge; until the time is up, COMMAND ends, or a signal comes.
 */
#pragma once

#include "analysis/snapshot.h"
#include "collect/agents/fleet.h"
#include "collect/session/measure_options.h"
#include "privsep/child.h"

struct session;

/* Each may be NULL. One that returns -1 ends the run as a failure, with its error. */
struct session_hooks {
    void *context;
    /* Every tick's raw readings, the baseline first. */
    int (*sample)(void *context, const struct sample *sample, struct error *error);
    /* Every tick's interval, the last partial one too. It has no VMs at the baseline. */
    int (*interval)(void *context, const struct snapshot *interval, struct error *error);
    /* A message for the user; it goes to stderr without this hook. */
    void (*message)(void *context, const char *text);
    /* What to count in this VM, in place of the command line's watch. It is copied. */
    const struct watch *(*watch_for)(void *context, const struct vm_identity *vm);
    /* A guest's agent has connected; `watch` is what it is asked to count. */
    void (*connected)(void *context, struct guest *guest, const struct watch *watch);
    /* A guest is about to be freed, because its VM has ended or the session is being destroyed. */
    void (*leaving)(void *context, struct guest *guest);
    /* Every guest has settled. The baseline is taken and COMMAND starts once it returns and no hold is left.
     */
    int (*starting)(void *context, struct error *error);
    /* The last tick is over. The links stay open, and session_run goes on, until no hold is left. */
    void (*ending)(void *context);
};

struct session_options {
    const struct measure_options *measure;
    struct session_hooks hooks;

    uv_loop_t *loop;
    struct broker *broker; /* attached to the loop, with a plan from session_plan */
    struct child *command; /* COMMAND, waiting to exec; or all zeroes */
    int *local_agent;      /* as in struct fleet_options */

    /* It runs for good: no totals are kept, and it is no error that there is no VM yet. */
    bool endless;
    /* An endless run that keeps its samples waits for its last readings, as others do. */
    bool keeps_samples;
    /* Somebody is watching, so the start does not wait long for a slow agent. It joins when it is ready. */
    bool is_live;
    /* Each VM's identity gets the results of the checks of `doctor`. */
    bool checks_settings;
    /* It also measures the VMs for which the chosen ones turn out to wait. */
    bool follows_peers;
    /* The agents are not asked to count; the host side is measured all the same. */
    bool no_counting;
};

/* Allows what measuring takes. A failure is wrong usage. */
int session_plan(struct broker_plan *plan, const struct measure_options *measure, struct error *error);
/* It borrows what the options point to. */
struct session *session_create(const struct session_options *options);
/* Its handles close when the loop next runs. NULL is ignored. */
void session_destroy(struct session *session);

/*
 * Runs it to its end. Returns true if it measured, and `*status` is then COMMAND's exit status, or 0.
 * Otherwise it has given the reason as a message, and `*status` is the status to exit with.
 */
bool session_run(struct session *session, int *status);
/* Ends it cleanly, as SIGINT does. */
void session_stop(struct session *session);
/* The same without waiting for the last readings, for a command that shows no totals. */
void session_abandon(struct session *session);
/* Ends it as a failure, with no last tick and no message: the caller has said why. */
void session_fail(struct session *session);

/* For a hook: whether this tick is the last. */
bool session_is_ending(const struct session *session);
/* Whether some agent is still setting up, which is work for its guest. */
bool session_is_attaching(const struct session *session);

/* Delays the start or the end, for a command that has its own business with the agents. A signal overrides
 * it. */
void session_hold(struct session *session);
void session_release(struct session *session);

/* Asks `watch_for` again for each guest, and starts a new epoch where the answer has changed. */
void session_rewatch(struct session *session);

/* The totals so far, into an empty snapshot. */
void session_totals(const struct session *session, struct snapshot *totals);
struct fleet *session_fleet(const struct session *session);
