/* The events that a guest has, and what came of trying each. */
#pragma once

#include "model/watch.h"

struct listed_event {
    char name[EVENT_NAME_SIZE];
    char kind[16];
    bool was_tried;
    enum event_status status;
    bool is_model_specific;
    char description[256];
};

struct event_list {
    VEC(struct listed_event) events;
    bool is_cut; /* more events match than are listed */
};
