/*
 * SQLite opens files by name, and the process that writes a history may not open them: it is given their
 * descriptors. This makes up a name under which SQLite gets duplicates of those.
 */
#pragma once

#include "history/folder.h"

enum {
    DESCRIPTOR_PATH_SIZE = 80
};

/* No other thread may be using SQLite at the first call. Returns `path`. */
const char *descriptor_path_make(const int fds[HISTORY_FDS], char path[DESCRIPTOR_PATH_SIZE]);
