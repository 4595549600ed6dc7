/*
 * The main process's connection to the broker, the process that keeps the collector's privileges.
 * requests.h lists what can be asked. If the broker has gone, every request fails with the code EPIPE.
 */
#pragma once

#include <uv.h>

#include "privsep/channel.h"
#include "privsep/plan.h"
#include "privsep/vm_process.h"

/* One end of each lane's socket. */
struct broker_channels {
    int fds[LANE_COUNT];
};

/*
 * The whole life of the forked child, which starts with signals blocked. It sends one reply on LANE_READINGS
 * when it is ready, and then answers requests until that channel closes. When it has cleaned up, it shuts
 * that channel down. Returns its exit status.
 */
typedef int broker_main_fn(const struct broker_plan *plan, struct broker_channels channels);

struct broker;

/* Call it before any thread or event loop exists. The plan is borrowed. It raises the soft limit on
 * descriptors. */
struct broker *broker_create(const struct broker_plan *plan, broker_main_fn *run, struct error *error);
/* Waits for the broker to end, for a few seconds at most. NULL is ignored. */
void broker_destroy(struct broker *broker);
const struct broker_plan *broker_get_plan(const struct broker *broker);

/* broker_send can be used between these two calls. Detaching drops the requests that wait, without callbacks.
 */
int broker_attach(struct broker *broker, uv_loop_t *loop, struct error *error);
void broker_detach(struct broker *broker);

/*
 * Makes a request, and waits for the answer. `reply` must be empty, or NULL to discard it. It must never be
 * called from a running loop. Only for LANE_CLIENTS and LANE_HISTORY may it be called from another thread.
 */
int broker_call(struct broker *broker, struct broker_request request, struct broker_message *reply,
                struct error *error);

/*
 * The end of a request. It comes once, from the loop. Either `reply` is valid during the callback, which
 * may take descriptors from it, or it is NULL and `failure` says why.
 */
typedef void broker_reply_fn(void *context, struct broker_message *reply, const struct error *failure);
/* Queues a request. Those of one lane are answered in order. `done` may be NULL. */
void broker_send(struct broker *broker, struct broker_request request, broker_reply_fn *done, void *context);
/* Makes every request of that lane fail from now on, also one for which another thread is waiting. */
void broker_close_lane(struct broker *broker, enum broker_lane lane);

/* Cancels the requests that have this context, or their callbacks if they have been sent. */
void broker_forget(struct broker *broker, const void *context);

/* A request about a VMM, without its further arguments. */
static inline struct broker_request broker_request_for(enum request_kind kind, const struct vm_process *vm)
{
    return (struct broker_request){.kind = kind, .pid = vm->identity.pid, .start_ticks = vm->start_ticks};
}
