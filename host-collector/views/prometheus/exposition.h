/*
 * One scrape's text, made piece by piece as the client takes it, so that a client that stalls holds one VM's
 * lines of one family and not a whole page. VMs may come and go between pieces: no series is given twice.
 */
#pragma once

#include "views/prometheus/health.h"

/* Set the two pointers, which are borrowed, and zero the rest. */
struct exposition {
    const struct metrics *metrics;
    const struct health *health;

    bool started;
    size_t family;
    bool declared;
    char last_id[VM_ID_SIZE]; /* of the last VM written in this family */
    struct series piece;
    size_t taken; /* of the piece */
};

void exposition_deinit(struct exposition *exposition);

/* Gives the next bytes, and returns their number. It is less than `size` only at the end. */
size_t exposition_read(struct exposition *exposition, char *buffer, size_t size);
