/* For a unit test that makes files under a folder of its own. */
#pragma once

#include <ftw.h>
#include <stdio.h>

static inline int scratch_remove_entry(const char *path, const struct stat *status, int kind,
                                       struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

/* Removes the folder and all that is in it, following no link. */
static inline int scratch_remove(const char *folder)
{
    return nftw(folder, scratch_remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}
