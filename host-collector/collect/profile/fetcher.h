/* The calls of one guest's profile: starting it, taking its pages while it runs, and ending it. */
#pragma once

#include "collect/agents/link.h"
#include "stacks/guest_profile.h"

enum fetcher_stage {
    FETCHER_STARTING,
    FETCHER_SAMPLING,
    FETCHER_STOPPING,
    FETCHER_DONE, /* or failed */
};

struct fetcher {
    struct guest_profile gathered;
    enum fetcher_stage stage;
    struct link *link;
    bool off_cpu, waiting, stop_sent;
    unsigned pages_in_a_row;

    /* Told of each reply, and never from inside a call to the fetcher. */
    void (*changed)(void *context);
    void *context;
};

/* The caller has set `gathered.vm`, `changed` and `context`, and zeroed the rest. `link` may be NULL. */
void fetcher_start(struct fetcher *fetcher, struct link *link, const struct watch *watch,
                   const struct profile_options *options);
void fetcher_deinit(struct fetcher *fetcher);

/* Asks for what is new, unless an answer is still awaited. */
void fetcher_poll(struct fetcher *fetcher);
void fetcher_stop(struct fetcher *fetcher);
/* Unless it is done: ends it as a failure, keeping what it has. After it the link may go. */
void fetcher_abandon(struct fetcher *fetcher, const char *why);
