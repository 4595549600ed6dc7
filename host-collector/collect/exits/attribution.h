/*
 * --attribute-exits for one VM. Several times a second it aligns the clocks, fetches the agent's timeline and
 * places the exits that have come since. At a tick: exits_vm_read, attribution_ask, wait a moment for
 * `answered`, then attribution_finish.
 */
#pragma once

#include "collect/agents/beacon.h"
#include "collect/exits/exits.h"
#include "model/reading.h"

struct attribution;

/* The pointers are borrowed for the life of the attribution. */
struct attribution_options {
    uv_loop_t *loop;

    struct beacons *beacons;
    struct exits_vm *exits; /* of a source with the option `attribute` */
    uint32_t pid, vcpus;

    void *context;
    /* What attribution_ask waits for has come, or never will. */
    void (*answered)(void *context);
    /* Why this VM's exits are not attributed: clean text. */
    void (*declined)(void *context, const char *why);
};

/* NULL, with a notice of the exits source, if exits cannot be followed one by one. */
struct attribution *attribution_create(const struct attribution_options *options);
void attribution_destroy(struct attribution *attribution);

/* Call it each time that the agent has accepted a watch, which is copied. The link is borrowed until the
 * stop. */
void attribution_start(struct attribution *attribution, struct link *link, const struct watch *watch);
/* Call it when the connection ends, since the next may lead elsewhere. `answered` does not follow. */
void attribution_stop(struct attribution *attribution);

/* Call it right after exits_vm_read. Returns whether `answered` will follow. */
bool attribution_ask(struct attribution *attribution);
/*
 * That reading with its exits placed, valid as long as it is. What is not placed by now stays uncertain.
 * `guest` is this tick's, or NULL.
 */
const struct exits *attribution_finish(struct attribution *attribution, const struct exits *reading,
                                       const struct guest_reading *guest);
