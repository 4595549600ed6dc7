/* What a static program needs beside the archives of libelf and libdw. */
#include <search.h>
#include <stddef.h>

/*
 * This replaces dlopen, through the linker's --wrap. libdw would load the machine's libdebuginfod, which
 * needs the glibc of the build machine in a static program, and which makes requests to the network.
 */
void *refuse_dlopen(const char *path, int flags) __asm__("__wrap_dlopen");

void *refuse_dlopen(const char *path, int flags)
{
    (void)path;
    (void)flags;
    return NULL;
}

/*
 * The archives of elfutils 0.192, which Debian 13 has, call the functions below and do not contain them
 * (sourceware.org bug 32293). They are weak, so that those of a later version are used instead.
 *
 * A tree of elfutils starts with the root of a tsearch(3) tree. A lock may follow, which is not taken here,
 * so an Elf or Dwarf handle must not be shared between threads.
 */
typedef int compare_fn(const void *left, const void *right);
typedef void free_fn(void *key);

#define WEAK __attribute__((weak))

WEAK void eu_search_tree_init(void **root);
WEAK void eu_search_tree_fini(void **root, free_fn *free_key);
WEAK void eu_tdestroy(void **root, free_fn *free_key);
WEAK void *eu_tsearch(const void *key, void **root, compare_fn *compare);
WEAK void *eu_tfind(const void *key, void **root, compare_fn *compare);
WEAK void *eu_tdelete(const void *key, void **root, compare_fn *compare);

void eu_search_tree_init(void **root)
{
    *root = NULL;
}

void eu_search_tree_fini(void **root, free_fn *free_key)
{
    eu_tdestroy(root, free_key);
}

void eu_tdestroy(void **root, free_fn *free_key)
{
    tdestroy(*root, free_key);
    *root = NULL;
}

void *eu_tsearch(const void *key, void **root, compare_fn *compare)
{
    return tsearch(key, root, compare);
}

void *eu_tfind(const void *key, void **root, compare_fn *compare)
{
    return tfind(key, root, compare);
}

void *eu_tdelete(const void *key, void **root, compare_fn *compare)
{
    return tdelete(key, root, compare);
}
