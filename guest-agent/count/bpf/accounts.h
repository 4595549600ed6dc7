/* The agent's side of the BPF program's accounts: which are in use, and whose tallies each one feeds. */
#pragma once

#include "base/map.h"
#include "count/bpf/program.h"
#include "count/bpf/tally.h"

typedef VEC(struct tally *) tally_vec;

struct account {
    uint32_t reference;
    tally_vec tallies;    /* sorted */
    unsigned users;       /* the processes and threads that are bound to it */
    bool common;          /* it feeds no row, so all processes with these tallies share it */
    bool closed;          /* it is freed after the next flush */
    uint64_t collected[]; /* the words, as they were last collected */
};

struct accounts {
    struct program *program;
    struct map by_reference;
    VEC(struct account *) common, closed;
    struct account *machine;
};

void accounts_init(struct accounts *accounts, struct program *program);
void accounts_deinit(struct accounts *accounts);

/* Takes note of a provisional account that the program has opened. */
struct account *accounts_adopt(struct accounts *accounts, uint32_t reference);
/* Returns an account that feeds exactly these sorted tallies, with one more user; or NULL if none is free. */
struct account *accounts_acquire(struct accounts *accounts, const tally_vec *tallies);
void accounts_release(struct accounts *accounts, struct account *account);
/* No thread starts to run under it any more. It keeps its tallies until it is freed. */
void accounts_close(struct accounts *accounts, struct account *account);
void accounts_remove_tally(struct accounts *accounts, const struct tally *tally);

/* Passes on what was charged since the last call. */
void accounts_collect(struct accounts *accounts);
/* Collects and frees the closed accounts. Every busy CPU must have been flushed since they were closed. */
void accounts_free_closed(struct accounts *accounts);
/* Sets the open waits of all tallies, from the threads that have been waiting for a while. */
void accounts_find_open_waits(struct accounts *accounts);

void tallies_add(tally_vec *tallies, struct tally *tally);
bool tallies_remove(tally_vec *tallies, const struct tally *tally);
