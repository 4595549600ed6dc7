#include "libvirt/helper/api.h"

#include <dlfcn.h>
#include <errno.h>

static void ignore_error(void *context, virErrorPtr error)
{
    (void)context, (void)error;
}

int libvirt_api_load(struct libvirt_api *api, struct error *error)
{
    /* It brings libvirt.so.0 with it. */
    void *library = dlopen("libvirt-qemu.so.0", RTLD_NOW);
#define LOAD(name)                                                                                           \
    if (library && !(api->name = (__typeof__(api->name))dlsym(library, #name)))                              \
        library = NULL;
    LIBVIRT_FUNCTIONS(LOAD)
    if (!library) {
        error_format(error, 0, "%s", dlerror());
        error->code = ENOENT;
        return -1;
    }
    api->virSetErrorFunc(NULL, ignore_error);
    return 0;
}
