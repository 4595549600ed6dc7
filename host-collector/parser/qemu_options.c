#include "parser/qemu_options.h"

#include <jansson.h>

#include "base/text.h"
#include "base/vec.h"

/* Reads a value, in which ",," is a comma, and returns where the next item starts. `value` may be NULL. */
static const char *take_value(const char *text, char *value, size_t size)
{
    size_t length = 0;
    for (; *text; text++) {
        if (*text == ',' && *++text != ',')
            break;
        if (value && length + 1 < size)
            value[length++] = *text;
    }
    if (value)
        value[length] = '\0';
    return text;
}

static bool is_key(const char *text, size_t length, const char *key)
{
    return length == strlen(key) && memcmp(text, key, length) == 0;
}

bool qemu_option_get(const char *argument, const char *implied, const char *key, char *value, size_t size)
{
    bool found = false;
    for (const char *item = argument; *item; implied = NULL) {
        size_t length = strcspn(item, "=,");
        bool keyed = item[length] == '=', wanted;
        if (keyed || implied) {
            wanted = keyed ? is_key(item, length, key) : text_equal(implied, key);
            item = take_value(keyed ? item + length + 1 : item, wanted ? value : NULL, size);
        } else {
            size_t negation = text_after(item, "no") ? 2 : 0;
            wanted = is_key(item + negation, length - negation, key);
            if (wanted)
                text_copy(value, size, negation ? "off" : "on");
            item += length + (item[length] == ',');
        }
        found |= wanted;
    }
    return found;
}

/* QEMU's JSON also has strings in single quotes, and the escape \'. */
static void standardise_json(const char *text, byte_vec *json)
{
    char quote = 0;
    for (; *text; text++) {
        if (quote && text[0] == '\\' && text[1]) {
            if (text[1] != '\'')
                VEC_PUSH(json, '\\');
            text++;
            VEC_PUSH(json, *text);
        } else if (quote ? *text == quote : *text == '"' || *text == '\'') {
            quote = quote ? 0 : *text;
            VEC_PUSH(json, '"');
        } else {
            if (*text == '"')
                VEC_PUSH(json, '\\');
            VEC_PUSH(json, *text);
        }
    }
}

bool qemu_option_get_json(const char *argument, const char *implied, const char *key, char *value,
                          size_t size)
{
    if (argument[0] != '{')
        return qemu_option_get(argument, implied, key, value, size);

    byte_vec json = {0};
    standardise_json(argument, &json);
    json_t *object = json_loadb((const char *)json.items, json.count, 0, NULL);
    VEC_FREE(&json);

    const json_t *member = json_object_get(object, key);
    bool found = json_is_string(member) || json_is_integer(member) || json_is_boolean(member);
    if (json_is_boolean(member))
        text_copy(value, size, json_is_true(member) ? "on" : "off");
    else if (json_is_string(member))
        text_copy(value, size, json_string_value(member));
    else if (found)
        text_format(value, size, "%" JSON_INTEGER_FORMAT, json_integer_value(member));
    json_decref(object);
    return found;
}
