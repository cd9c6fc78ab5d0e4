#include "engine/nearest.h"

#include <ctype.h>

#include "engine/call.h"

enum { SHOWN = 5, LONGEST = 64 };

typedef struct {
    const char *name;
    size_t distance;
} Candidate;

/* Edits to the best-fitting part of the candidate weigh most, so that sst finds analysed_sst. */
static size_t distance_of(const char *name, const char *candidate) {
    size_t length = strnlen(name, LONGEST), edits[LONGEST + 1], least = length;
    for (size_t i = 0; i <= length; i++) edits[i] = i;
    for (const char *c = candidate; *c; c++) {
        for (size_t i = 1, diagonal = 0; i <= length; i++) {
            size_t replaced =
                diagonal + (tolower((unsigned char)*c) != tolower((unsigned char)name[i - 1]));
            diagonal = edits[i];
            edits[i] = MIN(replaced, MIN(edits[i], edits[i - 1]) + 1);
        }
        least = MIN(least, edits[length]);
    }
    size_t own = strlen(candidate);
    bool is_other_kind = !strchr(name, '.') != !strchr(candidate, '.');
    return (least + is_other_kind * length) * 16 + MAX(own, length) - MIN(own, length);
}

static void consider(Candidate *best, const char *name, const char *spelling) {
    Candidate candidate = {spelling, distance_of(name, spelling)};
    for (size_t i = 0; i < SHOWN && candidate.name; i++) {
        if (best[i].name && !strcmp(best[i].name, candidate.name)) return;
        if (best[i].name && best[i].distance <= candidate.distance) continue;
        Candidate displaced = best[i];
        best[i] = candidate;
        candidate = displaced;
    }
}

void nearest_suggest(const Session *session, const char *name, Error *err) {
    static const char lead[] = "Candidate bindings: ";
    const char *line = strchrnul(err->text, '\n');
    bool has_list = *line && !strncmp(line + 1, lead, strlen(lead));
    const char *list = has_list ? line + 1 + strlen(lead) : line;
    if (!session->calls) return;
    Candidate best[SHOWN] = {0};
    for (const Call *call = session->calls; call; call = call->next) {
        const Collection *c = call->collection;
        for (size_t i = 0; c && i < c->column_count; i++) consider(best, name, c->columns[i].name);
        for (size_t i = 0; c && i < c->table.withheld_count; i++)
            consider(best, name, c->table.withheld[i].name);
    }
    /* The engine's may be of other tables, or aliases. */
    Error engines;
    char *rest;
    error_format(&engines, "%.*s", (int)strcspn(list, "\n"), list);
    for (const char *other = strtok_r(engines.text, "\"", &rest); other;
         other = strtok_r(NULL, "\"", &rest))
        if (*other != ',' && *other != ':' && !strstr(other, "pharos#"))
            consider(best, name, other);
    Buffer names = {0};
    for (size_t i = 0; i < SHOWN && best[i].name; i++)
        buffer_printf(&names, "%s\"%s\"", i ? ", " : "", best[i].name);
    error_format(err, "%.*s\n%s%s%s", (int)(line - err->text), err->text, lead, buffer_text(&names),
                 list + strcspn(list, "\n"));
    buffer_free(&names);
}
