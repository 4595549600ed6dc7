/*
 * The processes and the event loop of a command that measures. Until runtime_start the command has its
 * caller's privileges, and opens its files and writes its plan. Afterwards it has none, and may start
 * threads.
 */
#pragma once

#include "collect/session/session.h"
#include "privsep/local_agent.h"

/* All zeroes is one that has not started. It must not move. */
struct runtime {
    struct broker_plan plan;
    struct child command, no_command;
    struct local_agent local_agent;
    struct broker *broker;
    bool has_loop;
    uv_loop_t loop;
};

/* Lets the broker publish or discard this file, which stays open in the caller. */
void runtime_plan_output(struct runtime *runtime, struct output_file *output);

/*
 * Forks COMMAND (unless that is NULL), the agent of --local and the broker, drops this process's privileges,
 * and creates the loop.
 */
int runtime_start(struct runtime *runtime, char **command, bool with_local_agent, struct error *error);
/* The part of that which a command without a broker needs too. */
int runtime_drop_privileges(struct error *error);

/* Runs the loop until it is empty, so close every handle of your own before. Then it ends the other
 * processes. */
void runtime_deinit(struct runtime *runtime);

/*
 * Plans and starts the runtime for a session, and creates that from `options`, of which it fills in the
 * runtime's part. On failure it has printed why, and `*status` is the exit status.
 */
struct session *runtime_start_session(struct runtime *runtime, struct session_options options, int *status);
/* Creates a further session, without a COMMAND, once the first has been destroyed. It must fit the first
 * one's plan. */
struct session *runtime_next_session(struct runtime *runtime, struct session_options options);

/* Creates the fleet of a runtime that has started, filling in the runtime's part of `options`. */
struct fleet *runtime_create_fleet(struct runtime *runtime, struct fleet_options options);

/* Has the broker do a step for the planned output file, and waits for that. The loop must not be running. */
int runtime_output_step(struct runtime *runtime, enum output_step step, struct error *error);

/* Has the broker publish that file, while the loop runs. */
void runtime_publish(struct runtime *runtime, broker_reply_fn *done, void *context);
