/* Where a recording was made, and by what. */
#pragma once

#include "base/error.h"

struct sqlite3;

enum {
    ABOUT_TEXT_SIZE = 128
};

/* What is not known is empty. */
struct about {
    char version[ABOUT_TEXT_SIZE]; /* vmperf's */
    char host[ABOUT_TEXT_SIZE];
    char kernel[ABOUT_TEXT_SIZE];
    char architecture[ABOUT_TEXT_SIZE];
    char cpu[ABOUT_TEXT_SIZE];
    char cpus[ABOUT_TEXT_SIZE];
    /* ABOUT_ENDED_WELL or what stopped the recorder; empty while it runs, and if it was killed. */
    char ending[ABOUT_TEXT_SIZE];
};

#define ABOUT_ENDED_WELL "complete"

void about_this_host(struct about *about);
/* "kvm7 (AMD EPYC 7543, 64 CPUs, x86_64, Linux 6.1.0)". */
void about_describe_host(const struct about *about, char *text, size_t size);

int about_write(const struct about *about, struct sqlite3 *database, struct error *error);
int about_read(struct about *about, struct sqlite3 *database, struct error *error);
