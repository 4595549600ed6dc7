#include "base/file.h"

#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>

#include "base/parse.h"
#include "base/scope.h"

/* Declares `name` as the path that the calling function's format and arguments make. */
#define FORMAT_PATH(name, format)                                                                            \
    char name[PATH_MAX];                                                                                     \
    va_list arguments;                                                                                       \
    va_start(arguments, format);                                                                             \
    vsnprintf(name, sizeof(name), format, arguments);                                                        \
    va_end(arguments)

static ssize_t read_path(int folder, char *buffer, size_t size, const char *path)
{
    buffer[0] = '\0';
    AUTO_CLOSE int fd = openat(folder, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -1;
    size_t used = 0;
    while (used + 1 < size) {
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, buffer + used, size - 1 - used));
        if (got < 0) {
            buffer[0] = '\0';
            return -1;
        }
        if (got == 0)
            break;
        used += (size_t)got;
    }
    buffer[used] = '\0';
    return (ssize_t)used;
}

static bool read_line(char *buffer, size_t size, const char *path)
{
    if (read_path(AT_FDCWD, buffer, size, path) < 0)
        return false;
    size_t length = strcspn(buffer, "\n");
    while (length > 0 && isspace((unsigned char)buffer[length - 1]))
        length--;
    buffer[length] = '\0';
    return true;
}

ssize_t file_read(char *buffer, size_t size, const char *path, ...)
{
    FORMAT_PATH(name, path);
    return read_path(AT_FDCWD, buffer, size, name);
}

ssize_t file_read_at(int folder, char *buffer, size_t size, const char *path, ...)
{
    FORMAT_PATH(name, path);
    return read_path(folder, buffer, size, name);
}

bool file_read_line(char *buffer, size_t size, const char *path, ...)
{
    FORMAT_PATH(name, path);
    return read_line(buffer, size, name);
}

bool file_read_number(int64_t *value, const char *path, ...)
{
    FORMAT_PATH(name, path);
    char line[32], *end;
    if (!read_line(line, sizeof line, name))
        return false;
    long long parsed = strtoll(line, &end, 10);
    if (end == line || *end) {
        errno = EINVAL;
        return false;
    }
    *value = parsed;
    return true;
}

bool file_exists(const char *path, ...)
{
    FORMAT_PATH(name, path);
    return faccessat(AT_FDCWD, name, F_OK, AT_EACCESS) == 0;
}

int file_read_fd(int fd, size_t limit, byte_vec *bytes)
{
    bytes->count = 0;
    for (;;) {
        VEC_RESERVE(bytes, bytes->count + 4096);
        uint8_t *end = bytes->items + bytes->count;
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, end, bytes->capacity - bytes->count - 1));
        bytes->count += (size_t)MAX(got, 0);
        bytes->items[bytes->count] = '\0';
        if (got <= 0)
            return (int)got;
        if (bytes->count > limit) {
            errno = EFBIG;
            return -1;
        }
    }
}

int file_read_all(byte_vec *bytes, size_t limit, const char *path, ...)
{
    FORMAT_PATH(name, path);
    AUTO_CLOSE int fd = open(name, O_RDONLY | O_CLOEXEC);
    bytes->count = 0;
    return fd < 0 ? -1 : file_read_fd(fd, limit, bytes);
}

int file_list_numbers(int_vec *numbers, const char *path, ...)
{
    FORMAT_PATH(name, path);
    numbers->count = 0;
    AUTO_CLOSEDIR DIR *directory = opendir(name);
    if (!directory)
        return -1;
    for (const struct dirent *entry; (entry = readdir(directory));) {
        uint64_t number;
        if (parse_u64(entry->d_name, &number) && number <= INT_MAX)
            VEC_PUSH(numbers, (int)number);
    }
    return 0;
}

int file_write_all(int fd, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t wrote = TEMP_FAILURE_RETRY(write(fd, (const char *)data + done, size - done));
        if (wrote < 0)
            return -1;
        done += (size_t)wrote;
    }
    return 0;
}
