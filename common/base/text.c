#include "base/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

/* The length of the well-formed UTF-8 character at `text`, or 0. */
static size_t decode_character(const unsigned char *text, uint32_t *character)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    *character = text[0];
    if (text[0] < 0x80)
        return 1;
    if (text[0] < 0xc0 || text[0] >= 0xf8)
        return 0;
    size_t length = 2 + (text[0] >= 0xe0) + (text[0] >= 0xf0);
    *character &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        *character = *character << 6 | (text[i] & 0x3fU);
    }
    bool surrogate = *character >= 0xd800 && *character <= 0xdfff;
    return *character < smallest[length] || *character > 0x10ffff || surrogate ? 0 : length;
}

/* Drops a last character that was cut in half. */
static void mend_cut(char *buffer, size_t length)
{
    size_t start = length;
    while (start > 0 && length - start < 3 && ((unsigned char)buffer[start - 1] & 0xc0) == 0x80)
        start--;
    uint32_t character;
    if (start > 0 && !decode_character((unsigned char *)buffer + start - 1, &character))
        buffer[start - 1] = '\0';
}

void text_abridge(char *buffer, size_t size, const char *text)
{
    if (!text_copy(buffer, size, text))
        memcpy(buffer + text_fit(buffer, size - sizeof "..."), "...", sizeof "...");
}

int text_fit(const char *text, size_t most)
{
    size_t length = strnlen(text, most);
    while (length > 0 && ((unsigned char)text[length] & 0xc0) == 0x80)
        length--;
    return (int)length;
}

int text_width(const char *text)
{
    static _Thread_local locale_t unicode;
    int width = 0;
    for (size_t length; *text; text += MAX(length, 1)) {
        uint32_t character;
        length = decode_character((const unsigned char *)text, &character);
        if (length <= 1) {
            width++;
            continue;
        }
        /* The text is UTF-8 whatever the user's locale is. */
        unicode = unicode ? unicode : newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
        locale_t before = uselocale(unicode);
        width += abs(wcwidth((wchar_t)character));
        uselocale(before);
    }
    return width;
}

int text_field_width(const char *text, int columns)
{
    return MAX(columns + (int)strlen(text) - text_width(text), 0);
}

void text_mend(char *text)
{
    while (*text) {
        uint32_t character;
        size_t length = decode_character((unsigned char *)text, &character);
        if (!length)
            *text = '?';
        text += length ? length : 1;
    }
}

bool text_copy(char *buffer, size_t size, const char *text)
{
    size_t length = strnlen(text, size - 1);
    bool whole = !text[length];
    memmove(buffer, text, length);
    buffer[length] = '\0';
    if (!whole)
        mend_cut(buffer, length);
    return whole;
}

bool text_vformat(char *buffer, size_t size, const char *format, va_list arguments)
{
    int length = vsnprintf(buffer, size, format, arguments);
    if (length >= 0 && (size_t)length < size)
        return true;
    mend_cut(buffer, strlen(buffer));
    return false;
}

bool text_format(char *buffer, size_t size, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    bool whole = text_vformat(buffer, size, format, arguments);
    va_end(arguments);
    return whole;
}

bool text_append(char *buffer, size_t size, const char *format, ...)
{
    size_t used = strlen(buffer);
    va_list arguments;
    va_start(arguments, format);
    bool whole = text_vformat(buffer + used, size - used, format, arguments);
    va_end(arguments);
    return whole;
}

static bool is_inert(uint32_t character)
{
    bool control = character < 0x20 || (character >= 0x7f && character <= 0x9f);
    bool reorders = character == 0x061c || character == 0x200e || character == 0x200f ||
                    (character >= 0x2028 && character <= 0x202e) ||
                    (character >= 0x2066 && character <= 0x2069);
    bool barred_from_xml = character == 0xfffe || character == 0xffff;
    return !control && !reorders && !barred_from_xml;
}

static bool clean_what_fits(char *buffer, size_t size, const char *text)
{
    const unsigned char *next = (const unsigned char *)text;
    size_t used = 0;
    while (*next) {
        uint32_t character;
        size_t length = decode_character(next, &character);
        bool keep = length && is_inert(character);
        if (used + (keep ? length : 4) >= size)
            break;
        if (keep) {
            memcpy(buffer + used, next, length);
            used += length;
            next += length;
        } else {
            used += (size_t)snprintf(buffer + used, size - used, "\\x%02x", *next++);
        }
    }
    buffer[used] = '\0';
    return !*next;
}

bool text_clean(char *buffer, size_t size, const char *text)
{
    if (clean_what_fits(buffer, size, text))
        return true;
    if (size > sizeof "...") {
        clean_what_fits(buffer, size - strlen("..."), text);
        text_append(buffer, size, "...");
    }
    return false;
}

bool text_equal(const char *left, const char *right)
{
    return strcmp(left, right) == 0;
}

const char *text_after(const char *text, const char *prefix)
{
    size_t length = strlen(prefix);
    return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}

bool text_ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), suffix_length = strlen(suffix);
    return length >= suffix_length && text_equal(text + length - suffix_length, suffix);
}

bool text_is_shell_word(const char *text)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-";
    return text[0] && text[0] != '-' && !text[strspn(text, plain)];
}

int text_find(const char *const *names, size_t count, const char *text)
{
    for (size_t i = 0; i < count; i++)
        if (names[i] && text_equal(names[i], text))
            return (int)i;
    return -1;
}

const char *text_thousands(uint64_t value, char text[TEXT_NUMBER_SIZE])
{
    char digits[TEXT_NUMBER_SIZE];
    int count = snprintf(digits, sizeof digits, "%" PRIu64, value);
    char *next = text;
    for (int i = 0; i < count; i++) {
        if (i > 0 && (count - i) % 3 == 0)
            *next++ = ',';
        *next++ = digits[i];
    }
    *next = '\0';
    return text;
}

const char *text_duration(uint64_t ns, char text[TEXT_NUMBER_SIZE])
{
    static const char *const units[] = {"ns", "us", "ms", "s"};
    double value = (double)ns;
    size_t unit = 0;
    for (; value >= 999.5 && unit + 1 < ARRAY_COUNT(units); unit++)
        value /= 1000;
    int decimals = unit == 0 ? 0 : (value < 9.995) + (value < 99.95);
    text_format(text, TEXT_NUMBER_SIZE, "%.*f %s", decimals, value, units[unit]);
    return text;
}

/* Edits between the two, ignoring case; swapping neighbours is one edit. Only their starts are compared. */
static size_t edit_distance(const char *left, const char *right)
{
    enum {
        LONGEST = 63
    };
    size_t rows = strnlen(left, LONGEST), columns = strnlen(right, LONGEST);
    uint8_t cost[LONGEST + 1][LONGEST + 1] = {{0}};
    for (size_t row = 0; row <= rows; row++) {
        for (size_t column = 0; column <= columns; column++) {
            if (!row || !column) {
                cost[row][column] = (uint8_t)(row + column);
                continue;
            }
            bool differ = tolower((unsigned char)left[row - 1]) != tolower((unsigned char)right[column - 1]);
            int best = MIN(cost[row - 1][column], cost[row][column - 1]) + 1;
            best = MIN(best, cost[row - 1][column - 1] + differ);
            if (row > 1 && column > 1 && left[row - 1] == right[column - 2] &&
                left[row - 2] == right[column - 1])
                best = MIN(best, cost[row - 2][column - 2] + 1);
            cost[row][column] = (uint8_t)best;
        }
    }
    return cost[rows][columns];
}

void text_nearest_offer(struct text_nearest *nearest, const char *choice)
{
    size_t distance = edit_distance(nearest->typed, choice);
    /* Someone who typed the start of a long name meant that name, however much is left of it. */
    if (strlen(nearest->typed) >= 4 && text_after(choice, nearest->typed))
        distance = MIN(distance, 2);
    if (!nearest->best[0] || distance < nearest->distance) {
        text_abridge(nearest->best, sizeof nearest->best, choice);
        nearest->distance = distance;
    }
}

const char *text_bytes(uint64_t bytes, char text[TEXT_NUMBER_SIZE])
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1024 && unit + 1 < ARRAY_COUNT(units); unit++)
        value /= 1024;
    text_format(text, TEXT_NUMBER_SIZE, "%.*f %s",
                !unit || value >= 100 ? 0
                : value >= 10         ? 1
                                      : 2,
                value, units[unit]);
    return text;
}
