/* vsock-holders: prints the pid of the holder of each open vsock socket. It only reads /proc. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>

int main(void)
{
    glob_t descriptors;

    if (glob("/proc/[0-9]*/fd/*", 0, NULL, &descriptors) != 0)
        return 1;
    for (size_t i = 0; i < descriptors.gl_pathc; i++) {
        const char *path = descriptors.gl_pathv[i];
        char protocol[32] = "";
        if (getxattr(path, "system.sockprotoname", protocol, sizeof protocol - 1) > 0 &&
            strcmp(protocol, "AF_VSOCK") == 0)
            printf("%ld\n", strtol(path + strlen("/proc/"), NULL, 10));
    }
    globfree(&descriptors);
    return 0;
}
