/* The syntax of one event's name, and what the name means on every machine. Nothing is looked up. */
#pragma once

#include "base/error.h"
#include "model/generic_event.h"

enum {
    EVENT_NAME_SIZE = 128,
    EVENT_UNIT_SIZE = 16,
};

/* Stands for the events of top-down level 1, which depend on the CPU. */
#define EVENT_TOPDOWN "topdown-level1"

/* BASE[/TERM,.../][:MODIFIERS], where BASE is an event or, before terms, a PMU. */
struct event_name {
    char base[EVENT_NAME_SIZE];
    char terms[EVENT_NAME_SIZE]; /* without name= */
    bool has_terms;
    char modifiers[EVENT_NAME_SIZE]; /* as typed, with their colons */
    char label[EVENT_NAME_SIZE];     /* the value of name=, or empty */
};

int event_name_split(const char *text, struct event_name *name, struct error *error);
/* The name under which its results are shown: the value of name=, or else the whole text. */
void event_name_key(const char *text, char key[EVENT_NAME_SIZE]);

/* Whether it stands for several events, which only the machine that counts them can list. */
bool event_name_is_pattern(const char *text);
/* Whether such a pattern can stand for the event `name`. */
bool event_name_matches(const char *pattern, const char *name);
/*
 * Whether it is written for the CPU's own PMU, or in the style of a vendor's events. On a machine without a
 * PMU, such a name is unknown although it may be spelled correctly.
 */
bool event_name_is_for_cpu(const char *text);

/* From the event's .scale and .unit files in sysfs. All zeroes is a plain count. */
struct event_unit {
    double scale;
    char name[EVENT_UNIT_SIZE];
};

/* The scale if it is a whole number, by which counts are multiplied; otherwise 1. */
uint64_t event_unit_factor(const struct event_unit *unit);

struct event_meaning {
    const struct generic_event *generic; /* NULL for any other event */
    bool hardware;
    bool is_time;            /* it counts nanoseconds */
    bool user, kernel, idle; /* the modes that it counts */
};

struct event_meaning event_name_meaning(const char *text);
