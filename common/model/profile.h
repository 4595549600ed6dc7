/* The plain values of a profile. */
#pragma once

#include "model/watch.h"

enum {
    PROFILE_FREQUENCY_DEFAULT = 99,
    PROFILE_OFF_CPU_FREQUENCY_DEFAULT = 999,
    PROFILE_FREQUENCY_MAX = 20000,
    /* How much of a stack is copied for unwinding. The most is the kernel's limit. */
    PROFILE_STACK_SIZE_DEFAULT = 32768,
    PROFILE_STACK_SIZE_MIN = 512,
    PROFILE_STACK_SIZE_MAX = 65528,

    /* What one guest's profile may hold, in the agent and in the collector. */
    PROFILE_NODES_MAX = 1 << 18,
    PROFILE_NAMES_MAX = 1 << 17,
    PROFILE_TEXT_MAX = 8 << 20, /* all names together */
    PROFILE_DEPTH_MAX = 256,
    PROFILE_NOTES_MAX = 24,

    FRAME_TEXT_SIZE = 1024,
    PROFILE_NOTE_SIZE = 400,
};

/* The wire holds these numbers, up to FRAME_THREAD. */
enum frame_kind {
    FRAME_USER,
    FRAME_KERNEL,
    FRAME_JIT,
    FRAME_UNNAMED, /* "file+0xoffset", in user space */
    FRAME_PROCESS,
    FRAME_NOTE, /* stands for frames that were left out */
    FRAME_FILE, /* no frame: the file that a function is in */
    FRAME_THREAD,
    FRAME_VM,
    FRAME_TARGET,
};

/* Texts of the kind FRAME_NOTE that the collector recognises. */
#define FRAME_TEXT_TRUNCATED "[truncated]"
/* Its caller was found by searching the stack, and frames may be missing in its place. */
#define FRAME_TEXT_INFERRED "[inferred]"
#define FRAME_TEXT_MORE_STACKS "[more stacks]"
/* These two stand where a thread that sleeps for memory entered the kernel. */
#define FRAME_TEXT_PAGE_FAULT "[page fault]"
#define FRAME_TEXT_RECLAIM "[memory reclaim]"

static inline bool frame_is_user_code(enum frame_kind kind)
{
    return kind == FRAME_USER || kind == FRAME_JIT || kind == FRAME_UNNAMED;
}

enum {
    BUILD_ID_MAX = 32
};

struct build_id {
    uint8_t size; /* 0 if the file has none */
    uint8_t bytes[BUILD_ID_MAX];
};

/* A range of an ELF file, and the virtual address that it was linked for. */
struct elf_segment {
    uint64_t offset, address, size;
};

/* What a tool on another machine needs to find the same file, and to look up addresses in it. */
struct file_identity {
    struct build_id build_id;
    struct elf_segment code;
};

struct frame_name {
    char *text;
    enum frame_kind kind;
    uint32_t file; /* another name's number, or 0 */
    /* A name for one address has no text of its own, and refers to its function's name. Otherwise both are 0.
     */
    uint32_t function;
    uint64_t address;
    const struct file_identity *identity; /* of a file, or NULL */
};

/* The wire holds these numbers. */
enum call_graph {
    CALL_GRAPH_AUTO,
    CALL_GRAPH_FP,
    CALL_GRAPH_DWARF,
};

/* What the collector asks for, besides the targets and the event. */
struct profile_options {
    uint32_t frequency;
    enum call_graph call_graph;
    uint32_t stack_size; /* a multiple of 8 */
    bool off_cpu, per_thread, inlined;
    bool with_idle; /* it stays on the host */
    bool addresses; /* frames are addresses and not functions, and files have their identities */
};

/* How a guest is being sampled. */
struct profile_setup {
    char event[EVENT_NAME_SIZE];
    uint32_t frequency;
    uint64_t period_ns;  /* 0 unless the event is a clock */
    uint64_t period;     /* the events between two samples, if that stays the same; else 0 */
    uint32_t stack_size; /* 0 if only frame pointers are followed */
    bool off_cpu;
};

/* Cumulative counts of what makes a profile less than whole; proto/profile.proto defines them. */
struct profile_flaws {
    uint64_t lost, throttled, too_deep, abridged, past_copy, other_stack, unfollowed;
};

/* The cumulative totals of an off-CPU profile; proto/profile.proto defines them. */
struct profile_sleeps {
    uint64_t count, sampled, estimated_ns, cpu_wait_ns;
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

/* What a call tree has gained. Its texts and identities are borrowed. */
struct profile_page {
    VEC(struct page_name) names;
    VEC(struct page_node) nodes;
    VEC(struct page_count) counts;
    bool weighted;
    struct profile_flaws flaws;
    struct profile_sleeps sleeps;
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
