/* Strings in fixed buffers. What does not fit is cut at a whole UTF-8 character; the result is terminated. */
#pragma once

#include <stdarg.h>

#include "base/macros.h"

/* Each returns whether all of it fitted. */
bool text_copy(char *buffer, size_t size, const char *text);
bool text_format(char *buffer, size_t size, const char *format, ...) PRINTF_LIKE(3);
bool text_vformat(char *buffer, size_t size, const char *format, va_list arguments)
    __attribute__((format(printf, 3, 0)));
bool text_append(char *buffer, size_t size, const char *format, ...) PRINTF_LIKE(3);

/*
 * Copies untrusted text so that it is valid UTF-8 and inert in a terminal: bytes that are not UTF-8, control
 * characters, line separators and direction overrides become \xNN. Formats with a syntax of their own (HTML,
 * CSV, labels) still need their own quoting. Text that does not fit ends with "...".
 */
bool text_clean(char *buffer, size_t size, const char *text);

/* Copies it, and ends it with "..." if it does not fit. */
void text_abridge(char *buffer, size_t size, const char *text);

/* Turns each byte that is not part of a UTF-8 character into "?", as after printf has cut one in half. */
void text_mend(char *text);

/* For "%.*s": as much of the text as fits `most` bytes without cutting a UTF-8 character. */
int text_fit(const char *text, size_t most);

/* The columns that clean text takes in a terminal. */
int text_width(const char *text);
/* For "%-*s", which counts bytes: the width that pads the text to so many columns. */
int text_field_width(const char *text, int columns);

/* For arrays. */
#define TEXT_COPY(array, text) text_copy(array, sizeof(array), text)
#define TEXT_FORMAT(array, ...) text_format(array, sizeof(array), __VA_ARGS__)
#define TEXT_APPEND(array, ...) text_append(array, sizeof(array), __VA_ARGS__)
#define TEXT_CLEAN(array, text) text_clean(array, sizeof(array), text)

bool text_equal(const char *left, const char *right);
/* What follows `prefix` in `text`, or NULL if it does not start so. */
const char *text_after(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);
/* Whether it can be pasted into a shell as one plain argument, which no program takes for a flag or a glob.
 */
bool text_is_shell_word(const char *text);
/* The index of `text` in `names`, whose NULL entries are passed over, or -1. */
int text_find(const char *const *names, size_t count, const char *text);

#define TEXT_NUMBER_SIZE 32
/* "1,234,567". Returns `text`. */
const char *text_thousands(uint64_t value, char text[TEXT_NUMBER_SIZE]);
/* "812 ns", "3.41 us", "15.2 ms", "2.00 s". Returns `text`. */
const char *text_duration(uint64_t ns, char text[TEXT_NUMBER_SIZE]);

/* "512 B", "4.00 KiB", "1.50 GiB". Returns `text`. */
const char *text_bytes(uint64_t bytes, char text[TEXT_NUMBER_SIZE]);

/* Finds the valid choice nearest to what was typed: set `typed`, zero the rest, and offer each choice. */
struct text_nearest {
    const char *typed;
    char best[128]; /* empty until one is offered */
    size_t distance;
};

void text_nearest_offer(struct text_nearest *nearest, const char *choice);
