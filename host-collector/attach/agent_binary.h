/* The static vmperf-agent that is copied into a guest. */
#pragma once

#include <limits.h>

#include "base/error.h"
#include "base/vec.h"

struct agent_binary {
    char path[PATH_MAX];
    byte_vec bytes;
    const char *machine; /* as `uname -m` gives it */
};

/* Reads `path`; or if that is NULL, the copy that was installed with this program. Deinit it even after a
 * failure. */
int agent_binary_load(struct agent_binary *binary, const char *path, struct error *error);
void agent_binary_deinit(struct agent_binary *binary);

enum {
    SHA256_TEXT_SIZE = 65,
};

void agent_binary_hash(const struct agent_binary *binary, char text[SHA256_TEXT_SIZE]);
/* Fills an empty vector with the program in gzip's format. */
int agent_binary_compress(const struct agent_binary *binary, byte_vec *compressed, struct error *error);
