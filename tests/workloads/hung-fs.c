/*
 * hung-fs FOLDER: mounts a FUSE file system there that takes every request and answers none, as a dead NFS
 * server does. It prints `ready`. The waiting ends when it is killed.
 */
#include <err.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <stdio.h>
#include <sys/mount.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    static char request[FUSE_MIN_READ_BUFFER * 32];
    char options[128];
    int device = open("/dev/fuse", O_RDWR);
    snprintf(options, sizeof options, "fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", device);
    if (argc != 2 || device < 0 || mount("hung", argv[1], "fuse", 0, options) < 0 ||
        read(device, request, sizeof request) < 0)
        err(1, "cannot mount");
    struct {
        struct fuse_out_header header;
        struct fuse_init_out body;
    } reply = {{sizeof reply, .unique = ((struct fuse_in_header *)request)->unique},
               {FUSE_KERNEL_VERSION, FUSE_KERNEL_MINOR_VERSION, .max_write = 4096}};
    if (write(device, &reply, sizeof reply) < 0)
        err(1, "cannot start");
    puts("ready");
    fflush(stdout);
    while (read(device, request, sizeof request) >= 0)
        continue;
    err(1, "cannot read");
}
