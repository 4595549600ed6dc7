/*
 * The names of a recording that is being made. A file that it replaces stays until there is something to
 * record. By then the process has no rights, so each rename and removal is planned here for the broker.
 */
#pragma once

#include <limits.h>

#include "privsep/broker.h"

enum {
    DESTINATION_PARTS = 3, /* the file and its side files */
    DESTINATION_ACTIONS = 3 * DESTINATION_PARTS,
};

/* It must not move: the actions point into it. */
struct destination {
    char final[DESTINATION_PARTS][PATH_MAX];
    char first[DESTINATION_PARTS][PATH_MAX]; /* other than `final` only where a file is replaced */
    int fd;                                  /* of the file */
    bool replaces;                           /* the old file is still there */
    char location[PATH_MAX];                 /* where the kernel had it when it was published */
    struct broker_file actions[DESTINATION_ACTIONS];
};

/* Makes an empty file at first[0]. Under sudo it belongs to the user who ran that. */
int destination_init(struct destination *destination, const char *path, bool force, struct error *error);
void destination_deinit(struct destination *destination);

/* The broker's plan must have `actions` as its files. With NULL, this process does the work itself. */

/* What has become of a published file. */
enum destination_fate {
    DESTINATION_IN_PLACE,
    DESTINATION_MOVED,
    DESTINATION_GONE,
};

enum destination_fate destination_find(const struct destination *destination);

/* Gives the files their final names. */
int destination_publish(struct destination *destination, struct broker *broker, struct error *error);
int destination_remove_side_files(const struct destination *destination, struct broker *broker,
                                  struct error *error);
/* Removes the files, if they were not published. */
void destination_discard(const struct destination *destination, struct broker *broker);
