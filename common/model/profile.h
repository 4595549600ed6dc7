/* The plain values of a profile. */
#pragma once

#include "model/watch.h"

enum {
    PROFILE_FREQUENCY_DEFAULT = 99,
    PROFILE_FREQUENCY_MAX = 20000,

    /* What one guest's profile may hold, in the agent and in the collector. */
    PROFILE_NODES_MAX = 1 << 18,
    PROFILE_NAMES_MAX = 1 << 17,
    PROFILE_TEXT_MAX = 8 << 20, /* all names together */
    PROFILE_DEPTH_MAX = 256,
    PROFILE_NOTES_MAX = 24,

    FRAME_TEXT_SIZE = 1024,
    PROFILE_NOTE_SIZE = 400,
};

/* The wire holds these numbers, up to FRAME_FILE. */
enum frame_kind {
    FRAME_USER,
    FRAME_KERNEL,
    FRAME_JIT,
    FRAME_UNNAMED, /* "file+0xoffset", in user space */
    FRAME_PROCESS,
    FRAME_NOTE, /* stands for frames that were left out */
    FRAME_FILE, /* no frame: the file that a function is in */
    FRAME_VM,
    FRAME_TARGET,
};

static inline bool frame_is_user_code(enum frame_kind kind)
{
    return kind == FRAME_USER || kind == FRAME_JIT || kind == FRAME_UNNAMED;
}

struct frame_name {
    char *text;
    enum frame_kind kind;
    uint32_t file; /* another name's number, or 0 */
};

/* How a guest is being sampled. */
struct profile_setup {
    char event[EVENT_NAME_SIZE];
    uint32_t frequency;
    uint64_t period_ns; /* 0 unless the event is a clock */
};

/* Cumulative counts of what makes a profile less than whole; proto/profile.proto defines them. */
struct profile_flaws {
    uint64_t lost, throttled, too_deep, abridged;
};

struct profile_note {
    char text[PROFILE_NOTE_SIZE];
};

typedef VEC(struct profile_note) profile_note_vec;

struct page_name {
    struct frame_name name;
    uint32_t replaces; /* the number of the name that it improves on, or 0 for a new one */
};

struct page_node {
    uint32_t parent_distance, name;
};

struct page_count {
    uint32_t node;
    uint64_t samples, weight;
};

/* What a call tree has gained. Its texts are borrowed. */
struct profile_page {
    VEC(struct page_name) names;
    VEC(struct page_node) nodes;
    VEC(struct page_count) counts;
    bool weighted;
    struct profile_flaws flaws;
    int_vec matched, denied;
    profile_note_vec notes;
    bool more;
};

static inline void profile_page_deinit(struct profile_page *page)
{
    VEC_FREE(&page->names);
    VEC_FREE(&page->nodes);
    VEC_FREE(&page->counts);
    VEC_FREE(&page->matched);
    VEC_FREE(&page->denied);
    VEC_FREE(&page->notes);
}
