/* Figures that follow from a snapshot's counts. Each is NAN where what it needs was not measured. */
#pragma once

#include "analysis/snapshot.h"

/* `part` over `whole`; NAN if either is UNMEASURED, or `whole` is 0. */
double derived_ratio(uint64_t part, uint64_t whole);
double derived_per_second(uint64_t value, uint64_t span_ns);

/* Whether it is the generic event `generic` ("instructions") in any spelling. */
bool derived_event_is(const struct event_count *event, const char *generic);
/* Whether its values are nanoseconds. */
bool derived_event_is_time(const struct event_count *event);

/* A ratio of two events that have the same modes. A suspect count gives none. */
struct derived_figure {
    const char *key;   /* in JSON and CSV: "ipc" */
    const char *label; /* after the number, in text */
    bool is_share;     /* 0 to 1, shown as a percentage */
    const char *event; /* the numerator, as typed; borrowed from the events */
    double value;
    bool estimate; /* a scaled count went into it */
    double coverage;
};

enum {
    TOPDOWN_FIGURES = 4,
    DERIVED_FIGURES_MAX = 10 + TOPDOWN_FIGURES,
};

/* The figures that these events allow, each key at most once. Returns their number. */
size_t derived_figures(const event_count_vec *events, struct derived_figure figures[DERIVED_FIGURES_MAX]);
bool derived_ipc(const event_count_vec *events, struct derived_figure *ipc);

/* Appends one mode of the host's events, in the form that the functions above take. */
void derived_host_events(const struct host_snapshot *host, enum host_mode mode, event_count_vec *events);
