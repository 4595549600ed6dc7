/* For LD_PRELOAD: a disk that takes a second for each sync. */
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int fd)
{
    sleep(1);
    return (int)syscall(SYS_fsync, fd);
}

int fdatasync(int fildes)
{
    return fsync(fildes);
}
