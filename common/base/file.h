/* Reading small files, /proc's and /sys's above all. Paths are printf formats. A failure leaves errno set. */
#pragma once

#include <sys/types.h>

#include "base/vec.h"

/* Reads up to `size` - 1 bytes and terminates them. Returns their number, or -1 with an empty buffer. */
ssize_t file_read(char *buffer, size_t size, const char *path, ...) PRINTF_LIKE(3);
/* The same, below an open folder. */
ssize_t file_read_at(int folder, char *buffer, size_t size, const char *path, ...) PRINTF_LIKE(4);
/* The first line, without trailing white space. */
bool file_read_line(char *buffer, size_t size, const char *path, ...) PRINTF_LIKE(3);
/* A file that holds one decimal number. */
bool file_read_number(int64_t *value, const char *path, ...) PRINTF_LIKE(2);
bool file_exists(const char *path, ...) PRINTF_LIKE(1);

/* Replaces `bytes` with the rest of the file, terminated just past `count`. Over `limit` bytes is EFBIG. */
int file_read_fd(int fd, size_t limit, byte_vec *bytes);
int file_read_all(byte_vec *bytes, size_t limit, const char *path, ...) PRINTF_LIKE(3);

/* Replaces `numbers` with the entries of a directory that are numbers (pids, tids, fds), in its order. */
int file_list_numbers(int_vec *numbers, const char *path, ...) PRINTF_LIKE(2);

/* Writes all of it to a blocking descriptor. */
int file_write_all(int fd, const void *data, size_t size);
