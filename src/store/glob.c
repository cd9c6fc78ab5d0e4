/* Matching never backtracks. It carries the set of positions in the name that the pattern so far
 * can reach, as one flag per position. */
#include "store/glob.h"

#include <limits.h>
#include <string.h>

#include "store/store.h"

enum { MAX_BRACE_DEPTH = 8 };

typedef struct {
    const char *at, *end;
} Span;

static bool continues_character(char byte) {
    return (byte & 0xC0) == 0x80;
}

/* Consumes one UTF-8 character, as a number that sorts like its code point. */
static uint32_t take_character(Span *text) {
    uint32_t value = (uint8_t)*text->at++;
    while (text->at < text->end && continues_character(*text->at))
        value = value << 8 | (uint8_t)*text->at++;
    return value;
}

/* The `]` of the class that starts the pattern, or NULL. One that comes first is a member. */
static const char *class_end(Span pattern) {
    const char *first = pattern.at + 1;
    if (first < pattern.end && (*first == '!' || *first == '^')) first++;
    return pattern.end - first > 1 ? memchr(first + 1, ']', (size_t)(pattern.end - first - 1))
                                   : NULL;
}

static bool class_holds(Span members, uint32_t character) {
    bool negated = *members.at == '!' || *members.at == '^';
    for (members.at += negated; members.at < members.end;) {
        uint32_t low = take_character(&members), high = low;
        if (members.end - members.at > 1 && *members.at == '-') {
            members.at++;
            high = take_character(&members);
        }
        if (low <= character && character <= high) return !negated;
    }
    return negated;
}

/* The first `wanted` outside inner braces, or NULL. */
static const char *find_outside_braces(Span text, char wanted) {
    for (size_t depth = 0; text.at < text.end; text.at++) {
        if (*text.at == wanted && !depth) return text.at;
        if (*text.at == '{') depth++;
        if (*text.at == '}' && depth) depth--;
        if (*text.at == '\\' && text.at + 1 < text.end) text.at++;
    }
    return NULL;
}

static void step_byte(char byte, Span name, bool *reach) {
    for (size_t i = (size_t)(name.end - name.at); i > 0; i--)
        reach[i] = reach[i - 1] & (name.at[i - 1] == byte);
    reach[0] = false;
}

/* With no members, any character will do. */
static void step_character(Span members, Span name, bool *reach) {
    size_t length = (size_t)(name.end - name.at);
    reach[length] = false;
    for (size_t i = length; i-- > 0;) {
        if (!reach[i]) continue;
        reach[i] = false;
        if (continues_character(name.at[i])) continue;
        Span rest = {name.at + i, name.end};
        uint32_t character = take_character(&rest);
        if (!members.at || class_holds(members, character)) reach[rest.at - name.at] = true;
    }
}

static void step_pattern(Span pattern, Span name, int depth, bool *reach);

static void step_choices(Span choices, Span name, int depth, bool *reach) {
    size_t count = (size_t)(name.end - name.at) + 1;
    bool before[PATH_MAX], after[PATH_MAX];
    memcpy(before, reach, count);
    memset(reach, 0, count);
    for (const char *comma = choices.at; comma; choices.at = comma ? comma + 1 : NULL) {
        comma = find_outside_braces(choices, ',');
        memcpy(after, before, count);
        step_pattern((Span){choices.at, comma ? comma : choices.end}, name, depth + 1, after);
        for (size_t i = 0; i < count; i++) reach[i] |= after[i];
    }
}

static void step_pattern(Span pattern, Span name, int depth, bool *reach) {
    size_t count = (size_t)(name.end - name.at) + 1;
    for (bool *first; pattern.at < pattern.end && (first = memchr(reach, true, count));
         pattern.at++) {
        Span rest = {pattern.at + 1, pattern.end};
        const char *close = NULL;
        if (*pattern.at == '*') {
            memset(first, true, count - (size_t)(first - reach));
        } else if (*pattern.at == '?') {
            step_character((Span){0}, name, reach);
        } else if (*pattern.at == '[' && (close = class_end(pattern))) {
            step_character((Span){rest.at, close}, name, reach);
        } else if (*pattern.at == '{' && depth < MAX_BRACE_DEPTH &&
                   (close = find_outside_braces(rest, '}'))) {
            step_choices((Span){rest.at, close}, name, depth, reach);
        } else {
            if (*pattern.at == '\\' && rest.at < rest.end) pattern.at++;
            step_byte(*pattern.at, name, reach);
        }
        if (close) pattern.at = close;
    }
}

static bool is_plain(char byte) {
    return byte != '*' && byte != '?' && byte != '[' && byte != ']' && byte != '{' && byte != '}' &&
           byte != '\\';
}

bool glob_match_name(const char *pattern, size_t pattern_length, const char *name, size_t length) {
    if (length == pattern_length && !memcmp(pattern, name, length)) return true;
    /* Most patterns are one star between plain ends, which are compared directly. */
    Span wild = {pattern, pattern + pattern_length}, text = {name, name + length};
    for (; wild.at < wild.end && is_plain(*wild.at); wild.at++)
        if (text.at == text.end || *text.at++ != *wild.at) return false;
    for (; wild.end - wild.at > 1 && is_plain(wild.end[-1]) && wild.end[-2] != '\\'; wild.end--)
        if (text.at == text.end || *--text.end != wild.end[-1]) return false;
    if (wild.end - wild.at == 1 && *wild.at == '*') return true;

    bool reach[PATH_MAX];
    size_t left = (size_t)(text.end - text.at);
    if (left >= sizeof reach) return false;
    memset(reach, 0, left + 1);
    reach[0] = true;
    step_pattern(wild, text, 0, reach);
    return reach[left];
}

static size_t name_length(const char *path) {
    return (size_t)(strchrnul(path, '/') - path);
}

/* NULL after the last name. */
static const char *next_name(const char *path) {
    const char *slash = strchr(path, '/');
    return slash ? slash + 1 : NULL;
}

static bool is_globstar(const char *pattern) {
    return pattern && name_length(pattern) == 2 && !strncmp(pattern, "**", 2);
}

bool glob_match(const char *pattern, const char *path) {
    /* After a mismatch only the latest `**` need take one more name. */
    const char *star = NULL, *resume = NULL;
    while (path) {
        if (is_globstar(pattern)) {
            star = pattern;
            resume = path;
            pattern = next_name(pattern);
        } else if (pattern &&
                   glob_match_name(pattern, name_length(pattern), path, name_length(path))) {
            pattern = next_name(pattern);
            path = next_name(path);
        } else if (star) {
            pattern = next_name(star);
            path = resume = next_name(resume);
        } else {
            return false;
        }
    }
    while (is_globstar(pattern)) pattern = next_name(pattern);
    return !pattern;
}
